/* Demangling, whose code a frame is, and what this program's own binary says of its code. */
#include <dlfcn.h>
#include <dwarf.h>
#include <elfutils/libdwelf.h>
#include <fcntl.h>
#include <link.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "libsymbols/demangle.h"
#include "libsymbols/lines.h"
#include "libsymbols/modules.h"
#include "tests/unit/unit.h"

#define OWN_PATH "/proc/self/exe"

static void check_and_free(char *text, const char *expected)
{
    assert_string_equal(text, expected);
    free(text);
}

static void symbols_read_as_they_were_written(void **state)
{
    static const char *const cases[][3] = {
        {"_ZN4shop4TillIiE4ringEi", "shop::Till<int>::ring(int)", "shop::Till<int>::ring"},
        {"_ZN4shop4sellEi.isra.0.cold", "shop::sell(int)", "shop::sell"},
        {"_Z3maxIiET_S0_S0_@@LIB_1", "int max<int>(int, int)", "max<int>"},
        {"_ZN3app8checkout17h0123456789abcdefE.llvm.77", "app::checkout", "app::checkout"},
        {"_RNvCs1234_3app8checkout", "app::checkout", "app::checkout"},
        {"parse.constprop.0", "parse", "parse"},
        {"flush.3", "flush", "flush"},
        {"main.serve.func1.1", "main.serve.func1.1", "main.serve.func1.1"},
        {"_Rewind", "_Rewind", "_Rewind"},
        {"", "", ""},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        check_and_free(demangle(cases[i][0]), cases[i][1]);
        check_and_free(demangle_without_parameters(cases[i][0]), cases[i][2]);
    }
}

#define LIBC "/usr/lib/x86_64-linux-gnu/libc.so.6"
#define SERVER "/usr/lib/postgresql/15/bin/postgres"
#define FRAME(function, file, module)                         \
    {                                                         \
        function, file, module, (file) ? 1 : 0, .named = true \
    }

static void check_user_frame(struct code_frame *frames, size_t count, size_t expected)
{
    const struct stack stack = {.frames = {frames, count}};
    assert_ptr_equal(stack_user_frame(&stack), expected < count ? &frames[expected] : NULL);
    assert_ptr_equal(stack_library_entry(&stack),
                     expected > 0 && expected < count ? &frames[expected - 1] : NULL);
}

static void the_user_frame_is_the_first_outside_libraries(void **state)
{
    struct code_frame shared[] = {
        FRAME("futex_wait", "futex-internal.h", LIBC),
        FRAME("pthread_mutex_lock", NULL, LIBC),
        FRAME("std::mutex::lock()", "/usr/include/c++/12/bits/std_mutex.h", "/srv/app"),
        FRAME("cache_get", "/src/cache.cc", "/srv/app"),
    };
    check_user_frame(shared, ARRAY_SIZE(shared), 3);
    check_user_frame(shared, 3, 3);
    check_user_frame(shared + 3, 1, 0);

    struct code_frame linked_in[] = {FRAME("fsync", NULL, "/srv/app"),
                                     FRAME("save", "/src/save.c", "/srv/app")};
    check_user_frame(linked_in, ARRAY_SIZE(linked_in), 1);

    struct code_frame without_lines[] = {
        FRAME("void std::sort<char const*>(char const*, char const*)", NULL, "/srv/app"),
        FRAME("core::fmt::write", NULL, "/srv/app"),
        FRAME("<std::fs::File as std::io::Write>::write", NULL, "/srv/app"),
        FRAME("std::vector<int, std::allocator<int> > load<int>()", NULL, "/srv/app"),
        FRAME("core::Engine::run()", NULL, "/srv/app"),
    };
    check_user_frame(without_lines, ARRAY_SIZE(without_lines), 3);
    check_user_frame(without_lines + 4, 1, 0);

    struct code_frame stripped[] = {FRAME("clock_gettime", NULL, "linux-vdso.so.1"),
                                    FRAME("fsync@plt", NULL, SERVER),
                                    FRAME("XLogFlush", NULL, SERVER)};
    check_user_frame(stripped, ARRAY_SIZE(stripped), 2);
}

static void count_warning(void *context, const char *message)
{
    assert_non_null(strstr(message, "/absent/app is not there"));
    ++*(int *)context;
}

static void a_missing_binary_gets_one_warning(void **state)
{
    int warnings = 0;
    struct modules modules = {.warn = count_warning, .context = &warnings};
    struct module *module =
        modules_add(&modules, &(struct build){"/absent/app", (const uint8_t *)"id", 2});
    modules_place(&modules, module, 0x10, false);
    const struct code_frame *frame = modules_place(&modules, module, 0x20, false)->frames;
    assert_string_equal(frame->function, "app+0x20");
    assert_false(frame->named);
    assert_int_equal(warnings, 1);
    modules_free(&modules);
}

/* A copy that can be written to. */
static Elf *open_copy(const char *path)
{
    int fd = open(path, O_RDONLY);
    elf_version(EV_CURRENT);
    Elf *elf = elf_begin(fd, ELF_C_READ_MMAP_PRIVATE, NULL);
    assert_non_null(elf);
    close(fd);
    return elf;
}

static void a_stripped_library_names_only_what_it_exports(void **state)
{
    Dl_info libc;
    const ElfW(Sym) *symbol = NULL;
    void *handle = dlopen("libc.so.6", RTLD_LAZY | RTLD_NOLOAD);
    assert_true(dladdr1(dlsym(handle, "write"), &libc, (void **)&symbol, RTLD_DL_SYMENT));
    Elf *elf = open_copy(libc.dli_fname);
    struct symtab symtab = {0};
    symtab_read(&symtab, elf);
    uint64_t end = symbol->st_value + symbol->st_size;
    check_and_free(symtab_look_up(&symtab, symbol->st_value).name, "write");
    check_and_free(symtab_look_up(&symtab, end - 1).name, "write");
    char *next = symtab_look_up(&symtab, end).name;
    assert_true(!next || strcmp(next, "write") != 0);
    free(next);
    symtab_free(&symtab);
    elf_end(elf);
    dlclose(handle);
}

static void the_vdso_has_names(void **state)
{
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)getauxval(AT_SYSINFO_EHDR);
    void *handle = dlopen("linux-vdso.so.1", RTLD_LAZY | RTLD_NOLOAD);
    const char *code = dlsym(handle, "__vdso_clock_getres");
    code = code ? code : dlsym(handle, "__kernel_clock_getres");
    Elf *elf = elf_memory((char *)header, header->e_shoff + sizeof(Elf64_Shdr) * header->e_shnum);
    const void *id;
    struct build build = {.path = "linux-vdso.so.1"};
    build.id_size = (size_t)dwelf_elf_gnu_build_id(elf, &id);
    build.id = id;
    struct modules modules = {0};
    const struct place *place = modules_place(&modules, modules_add(&modules, &build),
                                              (uint32_t)(code - (const char *)header), false);
    assert_non_null(strstr(place->frames[place->count - 1].function, "clock_getres"));
    modules_free(&modules);
    elf_end(elf);
}

/* No code of this program is discarded, so libdw's reading of its lines is right too. */
static void line_tables_agree_with_libdw_and_survive_damage(void **state)
{
    Elf *elf = open_copy(OWN_PATH);
    Dwarf *dwarf = dwarf_begin_elf(elf, DWARF_C_READ, NULL);
    if (!dwarf) {
        print_message("this build has no debug information\n");
        skip();
    }
    Dwarf_Die unit;
    Dwarf_CU *own = NULL;
    do
        assert_int_equal(dwarf_get_units(dwarf, own, &own, NULL, NULL, &unit, NULL), 0);
    while (!strstr(dwarf_diename(&unit), basename(__FILE__)));
    struct line_table table = {0};
    assert_true(line_table_read(&table, &unit));
    assert_true(table.sequences.count > 0);
    const struct range *sequence = table.sequences.items;
    for (uint64_t address = sequence->start; address < sequence->end; address++) {
        int line = 0;
        dwarf_lineno(dwarf_getsrc_die(&unit, address), &line);
        assert_int_equal(line_table_find(&table, address)->line, line);
    }
    uint64_t seed = 1, address = sequence->start;
    line_table_free(&table);

    uint8_t *bytes = elf_getdata(find_named_section(elf, ".debug_line"), NULL)->d_buf;
    Dwarf_Attribute attribute;
    Dwarf_Word offset;
    assert_int_equal(dwarf_formudata(dwarf_attr(&unit, DW_AT_stmt_list, &attribute), &offset), 0);
    bytes += offset;
    int refused = 0;
    for (int round = 0; round < 2000; round++) {
        uint8_t *victim = bytes + next_random(&seed) % (round % 2 ? 40 : 400), sound = *victim;
        *victim = (uint8_t)next_random(&seed);
        table = (struct line_table){0};
        refused += !line_table_read(&table, &unit);
        line_table_find(&table, address);
        line_table_free(&table);
        *victim = sound;
    }
    assert_true(refused > 0);
    dwarf_end(dwarf);
    elf_end(elf);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(symbols_read_as_they_were_written),
        cmocka_unit_test(the_user_frame_is_the_first_outside_libraries),
        cmocka_unit_test(a_missing_binary_gets_one_warning),
        cmocka_unit_test(a_stripped_library_names_only_what_it_exports),
        cmocka_unit_test(the_vdso_has_names),
        cmocka_unit_test(line_tables_agree_with_libdw_and_survive_damage),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
