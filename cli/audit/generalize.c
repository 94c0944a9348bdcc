#include "cli/audit/generalize.h"

#include <stdlib.h>

#include "common/encode.h"
#include "common/token.h"
#include "policy/rules/rule_set.h"
#include "policy/rules/segment.h"

/* More siblings than this are one *, and more rules than this below a * are one **. */
#define SIBLINGS_MAX 5
#define DEPTH_MAX 16
#define SEGMENT_LENGTH_MAX 100
#define HEX_ID_MIN 7
#define RANDOM_ID_MIN 14

/* A request, or a rule, in parts. Sorting brings together the ones that can be merged. */
struct rule_parts {
    char *origin, *method, *path;
};

struct rule_parts_list {
    struct rule_parts *items;
    size_t count;
};

static void parts_free(struct rule_parts_list *lines)
{
    for (size_t i = 0; i < lines->count; i++) {
        mem_free(lines->items[i].origin);
        mem_free(lines->items[i].method);
        mem_free(lines->items[i].path);
    }
    mem_free(lines->items);
}

static bool is_hex_id_char(char c)
{
    return hex_value(c) >= 0 || c == '-';
}

/* A number, a hash, a UUID, a masked token, or a long word with digits: ch_3MmlLrLkdIwHu7ix. */
static bool looks_like_id(struct span segment)
{
    struct span rest = segment;
    span_take_while(&rest, ascii_is_letter);
    bool has_digit = false;
    for (size_t i = 0; i < segment.len; i++)
        has_digit |= ascii_is_digit(segment.ptr[i]);

    if (segment.len > SEGMENT_LENGTH_MAX || span_search(segment, SPAN(TOKEN_MARK)) < segment.len)
        return true;
    if (!span_take_prefix(&rest, SPAN("_")) && !span_take_prefix(&rest, SPAN("-")))
        rest = segment;
    return has_digit && (span_all(segment, ascii_is_digit) ||
                         (segment.len >= HEX_ID_MIN && span_all(segment, is_hex_id_char)) ||
                         (rest.len >= RANDOM_ID_MIN && span_all(rest, ascii_is_alnum)));
}

/* A * allows a segment only if every server reads it as just one. */
static bool fits_star(struct span segment)
{
    AUTO_FREE char *path = mem_format("/%.*s", SPAN_ARGS(segment));
    return segment.len && !segment_ambiguities(span_of(path));
}

static char *pattern_for(struct span path)
{
    AUTO_BUF struct buf pattern = {0};
    for (unsigned depth = 0; span_take_prefix(&path, SPAN("/")); depth++) {
        struct span segment = span_take(&path, span_find(path, '/'));
        bool is_id = looks_like_id(segment);
        if (depth == DEPTH_MAX || (is_id && !fits_star(segment))) {
            buf_add_text(&pattern, "/**");
            break;
        }
        buf_add_text(&pattern, is_id ? "/*" : "/");
        if (!is_id)
            path_add_literal(&pattern, segment);
    }
    return mem_strdup(buf_text(&pattern));
}

static struct span first_segment(struct span path)
{
    path = span_skip(path, 1);
    return span_head(path, span_find(path, '/'));
}

/* The empty path comes first, and paths that share a first segment stay together. */
static int compare_first_segments(const void *a, const void *b)
{
    const struct span *paths[] = {a, b};
    if (!paths[0]->len || !paths[1]->len)
        return (paths[0]->len > 0) - (paths[1]->len > 0);
    struct span left = first_segment(*paths[0]);
    struct span right = first_segment(*paths[1]);
    return memcmp(left.ptr, right.ptr, MIN(left.len, right.len))
               ?: (left.len > right.len) - (left.len < right.len);
}

static void merge_paths(struct strlist *out, const char *prefix, struct span *paths, size_t count);

static void merge_below(struct strlist *out, const char *prefix, struct span segment,
                        struct span *paths, size_t count)
{
    AUTO_FREE char *longer = mem_format("%s/%.*s", prefix, SPAN_ARGS(segment));
    for (size_t i = 0; i < count; i++)
        span_take(&paths[i], 1 + first_segment(paths[i]).len);
    merge_paths(out, longer, paths, count);
}

static void merge_siblings(struct strlist *out, const char *prefix, struct span *paths,
                           size_t count)
{
    AUTO_STRLIST struct strlist starred = {0};
    bool fit = true;
    for (size_t i = 0; i < count; i++) {
        struct span segment = first_segment(paths[i]);
        fit = fit && fits_star(segment) && !span_equal(segment, SPAN("**"));
    }
    if (fit)
        merge_below(&starred, prefix, SPAN("*"), paths, count);

    if (!fit || starred.count > SIBLINGS_MAX) {
        strlist_take(out, mem_format("%s/**", prefix));
        return;
    }
    for (size_t i = 0; i < starred.count; i++)
        strlist_take(out, TAKE(starred.items[i]));
}

/* `paths` are the rest of each pattern, after `prefix`. It consumes them. */
static void merge_paths(struct strlist *out, const char *prefix, struct span *paths, size_t count)
{
    qsort(paths, count, sizeof *paths, compare_first_segments);
    if (paths[0].len == 0)
        strlist_take(out, mem_strdup(prefix));
    for (; count && paths[0].len == 0; count--)
        paths++;

    size_t starts[SIBLINGS_MAX + 1];
    size_t siblings = 0;
    for (size_t i = 0; i < count; i++) {
        if (i && compare_first_segments(&paths[i - 1], &paths[i]) == 0)
            continue;
        if (siblings == SIBLINGS_MAX) {
            merge_siblings(out, prefix, paths, count);
            return;
        }
        starts[siblings++] = i;
    }
    starts[siblings] = count;
    for (size_t i = 0; i < siblings; i++)
        merge_below(out, prefix, first_segment(paths[starts[i]]), paths + starts[i],
                    starts[i + 1] - starts[i]);
}

static int compare_methods(const void *a, const void *b)
{
    const struct rule_parts *left = a, *right = b;
    return strcmp(left->origin, right->origin) ?: strcmp(left->method, right->method);
}

static int compare_urls(const void *a, const void *b)
{
    const struct rule_parts *left = a, *right = b;
    return strcmp(left->origin, right->origin) ?: strcmp(left->path, right->path);
}

static int compare_urls_then_methods(const void *a, const void *b)
{
    return compare_urls(a, b) ?: compare_methods(a, b);
}

static bool is_connect(const struct target *target)
{
    return span_equal(target->method, SPAN("CONNECT"));
}

/* A method is the agent's text too, and a space or a comma in it would widen the rule. */
static void add_request(struct rule_parts_list *requests, const struct target *target)
{
    AUTO_BUF struct buf origin = {0};
    struct error ignored;
    if (!is_connect(target) && !target_check(target, &ignored))
        return;
    rule_hint_host(&origin, target);
    *APPEND(requests->items, requests->count) = (struct rule_parts){
        mem_strdup(buf_text(&origin)),
        span_dup(is_connect(target) ? SPAN("") : target->method),
        pattern_for(is_connect(target) ? SPAN("") : target->path),
    };
}

/* A rule may not end in a comma, but a wildcard that matches nothing may follow one. */
static char *format_rule(const char *methods, const char *origin, const char *path)
{
    return mem_format("%s%s%s%s%s", methods, methods[0] ? " " : "", origin,
                      strcmp(path, "/") == 0 ? RULE_ROOT_PATH : path,
                      span_ends_with(span_of(path), SPAN(",")) ? "*" : "");
}

static bool is_rule(const struct rule_parts *line, const char *path)
{
    AUTO_FREE char *text = format_rule(line->method, line->origin, path);
    AUTO_RULE_SET struct rule_set set = {0};
    struct error ignored;
    return rule_set_add(&set, VERDICT_ALLOW, span_of(text), &ignored) != NULL;
}

/* `group` has one origin and one method. */
static void merge_group(struct rule_parts_list *merged, const struct rule_parts *group,
                        size_t count)
{
    AUTO_FREE struct span *paths = mem_array(count, sizeof *paths);
    AUTO_STRLIST struct strlist patterns = {0};
    for (size_t i = 0; i < count; i++)
        paths[i] = span_of(group[i].path);
    merge_paths(&patterns, "", paths, count);

    for (size_t i = 0; i < patterns.count; i++) {
        if (is_rule(group, patterns.items[i]))
            *APPEND(merged->items, merged->count) = (struct rule_parts){
                mem_strdup(group->origin), mem_strdup(group->method), TAKE(patterns.items[i])};
    }
}

static size_t run_length(const struct rule_parts_list *lines, size_t start,
                         int (*compare)(const void *, const void *))
{
    size_t end = start + 1;
    while (end < lines->count && compare(&lines->items[start], &lines->items[end]) == 0)
        end++;
    return end - start;
}

/* `group` has one origin and one path. False if its methods are too many for one rule. */
static bool join_methods(struct rule_set *set, const struct rule_parts *group, size_t count)
{
    AUTO_BUF struct buf methods = {0};
    struct error ignored;
    for (size_t i = 0; i < count; i++)
        buf_printf(&methods, "%s%s", i ? "," : "", group[i].method);
    AUTO_FREE char *text = format_rule(buf_text(&methods), group->origin, group->path);
    AUTO_RULE struct rule *rule = rule_parse(span_of(text), &ignored);
    return rule && (rule_set_covers(set, rule, UNLIMITED_BUDGET) ||
                    rule_set_add(set, VERDICT_ALLOW, span_of(text), &ignored));
}

static bool is_allowed(const struct rule_set *set, const struct target *target)
{
    struct error ignored;
    if (is_connect(target))
        return rule_set_reaches(set, &target->host, target->port);
    return target_check(target, &ignored) &&
           verdict_allows(set, &(struct rule_query){target}, UNLIMITED_BUDGET);
}

size_t generalize_requests(const struct target *const *targets, size_t count, struct strlist *rules)
{
    AUTO(parts_free) struct rule_parts_list requests = {0};
    AUTO(parts_free) struct rule_parts_list merged = {0};
    AUTO_RULE_SET struct rule_set set = {0};

    for (size_t i = 0; i < count; i++)
        add_request(&requests, targets[i]);
    if (requests.count)
        qsort(requests.items, requests.count, sizeof *requests.items, compare_methods);
    for (size_t i = 0, length; i < requests.count; i += length)
        merge_group(&merged, &requests.items[i],
                    length = run_length(&requests, i, compare_methods));

    if (merged.count)
        qsort(merged.items, merged.count, sizeof *merged.items, compare_urls_then_methods);
    for (size_t i = 0, length; i < merged.count; i += length)
        join_methods(&set, &merged.items[i], length = run_length(&merged, i, compare_urls));

    const struct rule_list *list = &set.items[VERDICT_ALLOW];
    for (size_t i = 0; i < list->count; i++)
        strlist_take(rules, mem_strdup(list->rules[i]->text));
    size_t left_out = 0;
    for (size_t i = 0; i < count; i++)
        left_out += !is_allowed(&set, targets[i]);
    return left_out;
}
