#include "writerd/notices.h"

#include <stdio.h>

static const struct {
    const char *name;
    const char *text_field;
    const char *number_field;
} types[] = {
    [NOTICE_CLOCK_BREAK] = {"tracebus.clock_break", "cause", NULL},
    [NOTICE_FILTER] = {"tracebus.filter", "change", NULL},
    [NOTICE_SNAPSHOT] = {"tracebus.snapshot", "reason", "triggers"},
};

void notices_start(struct notices *notices)
{
    notices->source = drainer_own_source();
    notices->added = notices->drained = 0;
}

void notices_add(struct notices *notices, enum notice_type type, int64_t at, const char *text,
                 uint64_t number)
{
    struct notice *notice = &notices->kept[notices->added++ % NOTICES_KEPT];
    *notice = (struct notice){type, at, number};
    snprintf(notice->text, sizeof notice->text, "%s", text);
}

static void drain_notice(const struct notices *notices, struct drainer *drainer, uint64_t index)
{
    const struct notice *notice = &notices->kept[index % NOTICES_KEPT];
    const char *number_field = types[notice->type].number_field;
    const struct site_definition site = {
        .id = TBUS_FIRST_SITE + notice->type,
        .kind = TBUS_KIND_MARK,
        .notice = true,
        .name = types[notice->type].name,
        .file = "",
        .field_count = number_field ? 2 : 1,
        .fields = {{types[notice->type].text_field, TBUS_TYPE_STR}, {number_field, TBUS_TYPE_U64}},
    };
    uint32_t size = (uint32_t)strlen(notice->text);
    const uint64_t words[] = {(uint64_t)size << TBUS_TEXT_SIZE_SHIFT, notice->number};
    drainer_store_notice(drainer, &notices->source, (uint32_t)index, &site,
                         (struct pack_event){.ticks = (uint64_t)notice->at,
                                             .words = words,
                                             .blob = notice->text,
                                             .blob_size = size});
}

static uint64_t oldest_kept(const struct notices *notices)
{
    return notices->added > NOTICES_KEPT ? notices->added - NOTICES_KEPT : 0;
}

void notices_drain(struct notices *notices, struct drainer *drainer)
{
    if (notices->drained < oldest_kept(notices))
        notices_rewind(notices);
    while (notices->drained < notices->added)
        drain_notice(notices, drainer, notices->drained++);
}

void notices_repeat(const struct notices *notices, struct drainer *drainer)
{
    for (uint64_t index = oldest_kept(notices); index < notices->drained; index++)
        if (notices->kept[index % NOTICES_KEPT].type != NOTICE_SNAPSHOT)
            drain_notice(notices, drainer, index);
}

void notices_rewind(struct notices *notices)
{
    notices->drained = oldest_kept(notices);
}
