/* `limits:`, whose keys are the rows of common/limit.c. */
#include "common/quantity.h"
#include "policy/file/sections.h"

static bool parse_milliseconds(struct span text, uint64_t *value, struct error *err)
{
    int64_t milliseconds;
    TRY(quantity_parse_duration(text, &milliseconds, err));
    *value = (uint64_t)milliseconds;
    return true;
}

static void format_milliseconds(struct buf *out, uint64_t value)
{
    quantity_format_duration(out, (int64_t)value);
}

static const struct {
    bool (*parse)(struct span text, uint64_t *value, struct error *err);
    void (*format)(struct buf *out, uint64_t value);
    const char *example;
} units[] = {
    [UNIT_NUMBER] = {quantity_parse_number, buf_add_number, "1000"},
    [UNIT_BYTES] = {quantity_parse_size, quantity_format_size, "64K"},
    [UNIT_MILLISECONDS] = {parse_milliseconds, format_milliseconds, "90s"},
};

static bool read_limit(struct reader *reader, const struct node *node, void *into,
                       struct error *err)
{
    uint64_t *value = into;
    const struct limit_info *info = limit_info((enum limit)(value - reader->policy->limits.items));
    TRY(units[info->unit].parse(node->text, value, err));
    if (*value >= info->least && *value <= info->most)
        return true;

    AUTO_BUF struct buf range = {0};
    units[info->unit].format(&range, info->least);
    buf_add_text(&range, " to ");
    units[info->unit].format(&range, info->most);
    return FAIL(err, "%s is out of range; choose a value from %s", info->key, buf_text(&range));
}

bool section_limits(struct reader *reader, const struct node *node, void *into, struct error *err)
{
    (void)into, (void)err;
    struct key keys[LIMIT_COUNT + 1] = {0};
    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++) {
        const struct limit_info *info = limit_info(limit);
        keys[limit] = (struct key){info->key, read_limit, SHAPE_TEXT, units[info->unit].example,
                                   .offset = limit * sizeof(uint64_t)};
    }
    reader_keys(reader, node, keys, reader->policy->limits.items);
    return true;
}
