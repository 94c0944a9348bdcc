/* An agent's `scan:`. */
#include "policy/file/agents.h"
#include "policy/regex.h"

static bool read_mode(struct reader *reader, const struct node *node, void *into, struct error *err)
{
    (void)reader;
    for (size_t i = 0; i < SCAN_MODE_COUNT; i++) {
        if (span_equal_nocase(node->text, span_of(scan_mode_names[i]))) {
            *(enum scan_mode *)into = (enum scan_mode)i;
            return true;
        }
    }
    return FAIL(err, "\"%.*s\" is no way to scan; write off, log or block", NAME_ARGS(node->text));
}

static bool add_pattern(struct scan_settings *settings, struct span name, const struct node *regex,
                        struct error *err)
{
    if (!reader_is_name(name))
        return FAIL(err, "this pattern's name is not valid; use letters, digits, '_', '-' and '.'");
    if (scan_is_built_in(name))
        return FAIL(err, "\"%.*s\" is a built-in pattern; choose another name", NAME_ARGS(name));
    if (regex->kind != NODE_TEXT)
        return FAIL(err, "pattern %.*s takes a regular expression; put it in single quotes",
                    NAME_ARGS(name));
    if (!regex_check(regex->text, err))
        return FAIL_WITHIN(err, "pattern %.*s", NAME_ARGS(name));
    *APPEND(settings->patterns, settings->pattern_count) =
        (struct own_pattern){span_dup(name), span_dup(regex->text)};
    return true;
}

static bool read_patterns(struct reader *reader, const struct node *node, void *into,
                          struct error *err)
{
    struct scan_settings *settings = into;
    if (settings->pattern_count + node->count > SCAN_OWN_MAX)
        return FAIL(err, "there are more than %d patterns; join some with '|'", SCAN_OWN_MAX);
    for (size_t i = 0; i < node->count; i++) {
        const struct entry *entry = &node->entries[i];
        if (!add_pattern(settings, entry->key->text, entry->value, err))
            diagnostics_add(reader->diagnostics, entry->value->at, "%s", err->text);
    }
    return true;
}

static const struct key scan_keys[] = {
    {"requests", read_mode, SHAPE_TEXT, "block",
     .offset = offsetof(struct scan_settings, modes[SCAN_REQUESTS])},
    {"responses", read_mode, SHAPE_TEXT, "log",
     .offset = offsetof(struct scan_settings, modes[SCAN_RESPONSES])},
    {"patterns", read_patterns, SHAPE_MAP, "{ticket: 'ACME-\\d{6}'}"},
    {0},
};

bool section_scan(struct reader *reader, const struct node *node, void *into, struct error *err)
{
    struct scan_settings *settings = &((struct agent_part *)into)->agent->scan;
    size_t diagnostics = reader->diagnostics->total;
    reader_keys(reader, node, scan_keys, settings);
    if (settings->pattern_count && reader->diagnostics->total == diagnostics &&
        !node_get(node, "requests") && !node_get(node, "responses"))
        return FAIL(err, "nothing is scanned for these patterns; add requests: log, or block");
    return true;
}
