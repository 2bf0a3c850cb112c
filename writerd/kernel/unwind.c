#include "writerd/kernel/unwind.h"

#include "writerd/kernel/frame_rule.h"

enum {
    RED_ZONE = 128,
    FRAME_ALIGNMENT = 16,
};

struct unwinder {
    struct kernel_tasks *tasks;
    struct kernel_task *task;
    struct stack_copy *copy;
    uint64_t pc;
    bool is_return_address;
    uint64_t registers[FRAME_REGISTER_COUNT]; /* 0 if unknown */
};

/* Returns 0 if it cannot be read. */
static uint64_t load(struct unwinder *unwinder, uint64_t address)
{
    struct stack_copy *copy = unwinder->copy;
    uint64_t word = 0, offset = address - copy->sp;
    if (offset < copy->size && copy->size - offset >= sizeof word) {
        memcpy(&word, copy->bytes + offset, sizeof word);
    } else if (copy->may_read_more && address >= copy->sp) {
        copy->has_read_more = true;
        procfs_read_memory(unwinder->task->id.tid, address, &word, sizeof word);
    }
    return word;
}

static uint64_t evaluate(struct unwinder *unwinder, struct frame_value value)
{
    uint64_t base = unwinder->registers[value.base], sum = base + (uint64_t)value.offset;
    if (!base)
        return 0;
    return value.loaded ? load(unwinder, sum) : sum;
}

static struct code_mapping *find_code(struct unwinder *unwinder, uint64_t address)
{
    return address_space_find(&unwinder->task->process->space, &unwinder->tasks->images,
                              unwinder->task->id.tid, address);
}

/* Returns whether a call ends at this address. `*target` is that of a direct call, or 0. */
static bool follows_call(struct unwinder *unwinder, uint64_t address, uint64_t *target)
{
    const struct code_mapping *mapping = find_code(unwinder, address);
    uint8_t code[7];
    if (!mapping || !mapping->image ||
        !image_read_code(mapping->image, address - mapping->bias - sizeof code, code, sizeof code))
        return false;
    int32_t distance;
    memcpy(&distance, code + 3, sizeof distance);
    *target = code[2] == 0xe8 ? address + (uint64_t)distance : 0;
    bool is_indirect = false;
    for (size_t i = 0; i + 1 < sizeof code; i++)
        is_indirect |= code[i] == 0xff && (code[i + 1] & 0x38) == 0x10;
    return *target || is_indirect;
}

/*
 * /proc does not give the frame pointer, and no callee may have saved it. The function's prologue
 * says where it must point, unless alloca() has moved the stack pointer since. Further up, where
 * earlier calls have left return addresses too, only a call of this very function counts.
 */
static uint64_t recover_fp(struct unwinder *unwinder, const struct code_mapping *mapping,
                           uint64_t address, struct frame_rule *rule)
{
    enum {
        LONGEST_PROLOGUE = 32
    };
    if (!rule->has_extent)
        frame_find_extent(mapping->image, address, rule);
    if (rule->extent < 0)
        return 0;
    uint64_t prologue = rule->function + mapping->bias, target;
    uint64_t fp = (unwinder->registers[FRAME_SP] + (uint64_t)rule->extent + FRAME_ALIGNMENT - 1) &
                  -(uint64_t)FRAME_ALIGNMENT;
    if (!rule->may_extend && follows_call(unwinder, load(unwinder, fp + 8), &target))
        return fp;
    for (; fp + FRAME_ALIGNMENT <= unwinder->copy->sp + unwinder->copy->size; fp += FRAME_ALIGNMENT)
        if (follows_call(unwinder, load(unwinder, fp + 8), &target) &&
            prologue - target <= LONGEST_PROLOGUE)
            return fp;
    return 0;
}

static uint64_t strip_signature(uint64_t address)
{
#if defined(__aarch64__)
    register uint64_t link __asm__("x30") = address;
    __asm__("hint #7" : "+r"(link)); /* xpaclri */
    return link;
#else
    return address;
#endif
}

enum step_result {
    STEP_MADE,
    STEP_OUTERMOST,
    STEP_FAILED,
};

static enum step_result step(struct unwinder *unwinder, const struct code_mapping *mapping,
                             uint64_t address)
{
    struct frame_rule by_frame_pointer = {.cfa = {FRAME_FP, false, 16},
                                          .return_address = {FRAME_CFA, true, -8},
                                          .fp = {FRAME_CFA, true, -16}};
    uint64_t *registers = unwinder->registers;
    struct frame_rule *rule = mapping->image ? frame_rule_at(mapping->image, address) : NULL;
    if (!rule || !rule->is_known)
        rule = &by_frame_pointer;
    else if (rule->cfa.base == FRAME_FP && !registers[FRAME_FP] && !rule->cfa.loaded)
        registers[FRAME_FP] = recover_fp(unwinder, mapping, address, rule);
    if (rule->is_outermost)
        return STEP_OUTERMOST;

    uint64_t cfa = registers[FRAME_CFA] = evaluate(unwinder, rule->cfa);
    uint64_t pc = strip_signature(evaluate(unwinder, rule->return_address));
    /* A handler may have a stack of its own, and a leaf on aarch64 needs no stack at all. */
    bool moves_up = cfa > registers[FRAME_SP] || rule->is_signal ||
                    (cfa == registers[FRAME_SP] && rule->return_address.base == FRAME_LINK);
    if (!pc || !moves_up)
        return STEP_FAILED;
    /* After an epilogue's pop the rule still names the slot, but the register has the value. */
    bool is_popped = rule->fp.base == FRAME_CFA &&
                     unwinder->copy->sp - (cfa + (uint64_t)rule->fp.offset) - 1 < RED_ZONE;
    if (!is_popped)
        registers[FRAME_FP] = evaluate(unwinder, rule->fp);
    registers[FRAME_SP] = cfa;
    registers[FRAME_LINK] = 0;
    unwinder->pc = pc;
    unwinder->is_return_address = !rule->is_signal;
    return STEP_MADE;
}

static void add_frame(struct unwinder *unwinder, struct code_mapping *mapping, uint64_t address,
                      struct unwound_stack *stack)
{
    struct elf_image *image = mapping->image;
    if (image && !mapping->announced)
        journal_add_module(unwinder->tasks->journal, &unwinder->task->process->journal,
                           &image->annotation);
    mapping->announced = true;
    if (stack->depth < ARRAY_SIZE(stack->images))
        stack->images[stack->depth] = image;
    stack->ids[stack->depth++] = image ? (uint64_t)image->number << 32 | address : address;
}

void unwind(struct kernel_tasks *tasks, struct kernel_task *task, struct stack_copy *copy,
            struct unwound_stack *stack)
{
    struct unwinder unwinder = {
        .tasks = tasks,
        .task = task,
        .copy = copy,
        .pc = copy->pc,
        .is_return_address = copy->after_syscall,
        .registers = {[FRAME_SP] = copy->sp, [FRAME_FP] = copy->fp, [FRAME_LINK] = copy->link}};
    stack->depth = 0;
    memset(stack->images, 0, sizeof stack->images);
    enum step_result result = STEP_MADE;
    while (result == STEP_MADE && stack->depth < UNWIND_MAX_DEPTH) {
        uint64_t address = unwinder.pc - unwinder.is_return_address;
        struct code_mapping *mapping = find_code(&unwinder, address);
        if (!mapping && !task->ended && address_space_read(&task->process->space, task->id.tid, 0))
            mapping = find_code(&unwinder, address);
        /* A word that points to no code may be the program's data, and must not be stored. */
        if (!mapping)
            break;
        add_frame(&unwinder, mapping, address - mapping->bias, stack);
        result = step(&unwinder, mapping, address - mapping->bias);
    }
    if (result != STEP_OUTERMOST && stack->depth > 0)
        stack->ids[stack->depth++] = TBUS_STACK_CUT;
}
