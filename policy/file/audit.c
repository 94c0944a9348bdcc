/* `audit:`, how the log is rotated, kept and copied. */
#include "common/quantity.h"
#include "policy/file/sections.h"

#define SIZE_LEAST KIB
#define AGE_LEAST 1000
/* With only `keep`, files are small enough that retention takes the log away a little at a time. */
#define FILES_KEPT_LEAST 8

static bool read_size(struct reader *reader, const struct node *node, void *into, struct error *err)
{
    (void)reader;
    uint64_t *size = into;
    TRY(quantity_parse_size(node->text, size, err));
    return *size >= SIZE_LEAST ||
           FAIL(err, "this size is under 1K; give it with a unit, such as 64M or 4G");
}

static bool read_keep(struct reader *reader, const struct node *node, void *into, struct error *err)
{
    struct audit_settings *audit = into;
    TRY(read_size(reader, node, &audit->keep, err));
    audit->rotate = MIN(audit->rotate, MAX(audit->keep / FILES_KEPT_LEAST, SIZE_LEAST));
    return true;
}

static bool read_rotate(struct reader *reader, const struct node *node, void *into,
                        struct error *err)
{
    struct audit_settings *audit = into;
    TRY(read_size(reader, node, &audit->rotate, err));
    if (audit->rotate <= audit->keep)
        return true;
    AUTO_BUF struct buf keep = {0};
    quantity_format_size(&keep, audit->keep);
    return FAIL(err,
                "one file would be larger than all that is kept (%s); lower rotate, or raise "
                "keep",
                buf_text(&keep));
}

static bool read_age(struct reader *reader, const struct node *node, void *into, struct error *err)
{
    (void)reader;
    struct audit_settings *audit = into;
    /* Read as seconds, a bare 90 that meant days would remove the whole log. */
    if (node->text.len && ascii_is_digit(node->text.ptr[node->text.len - 1]))
        return FAIL(err, "max_age needs a unit; write it like 90d or 12h");
    TRY(quantity_parse_duration(node->text, &audit->max_age, err));
    return audit->max_age >= AGE_LEAST ||
           FAIL(err, "max_age is under 1s; to keep records of any age, leave it out");
}

bool section_audit(struct reader *reader, const struct node *node, void *into, struct error *err)
{
    (void)into, (void)err;
    static const struct key keys[] = {
        {"keep", read_keep, SHAPE_TEXT, "4G"},
        {"rotate", read_rotate, SHAPE_TEXT, "64M"},
        {"max_age", read_age, SHAPE_TEXT, "90d"},
        {"stdout", reader_boolean, SHAPE_TEXT, "true",
         .offset = offsetof(struct audit_settings, to_stdout)},
        {0},
    };
    struct policy *policy = reader->policy;
    reader_keys(reader, node, keys, &policy->audit);
    if (policy->audit.keep <= policy->limits.items[LIMIT_AUDIT_BYTES])
        policy_notice(policy, "limits.audit_bytes lets one session fill audit.keep at once, and so "
                              "push out other sessions' records; set it to a quarter of keep");
    return true;
}
