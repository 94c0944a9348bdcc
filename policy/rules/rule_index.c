/*
 * Rules are grouped by host pattern, and a small group is scanned in order.
 *
 * A scan is too slow for a long list of packages or repositories. With 10,000 rules on one host it
 * takes 0.5 ms and over half of a request's budget of steps, against under 1 microsecond with an
 * index. So a larger group is also indexed by word: a run of letters and digits, without case or
 * escapes. If no wildcard touches a word of a pattern, then that word is in every path that the
 * pattern matches, under every reading, since readings differ only in the punctuation that divides
 * segments. Each rule is filed under one such word, and a path's candidates are the rules that are
 * filed under any of its words.
 */
#include "policy/rules/rule_index.h"

#include "policy/rules/segment.h"

/* To scan so many rules costs no more than to look up the words of a typical path. */
#define SCANNED_RULES_MAX 4
#define STEPS_PER_LOOKUP 6
#define BYTES_PER_STEP 2

/* FNV-1a. A collision only adds a candidate. */
#define HASH_START UINT64_C(0xcbf29ce484222325)
#define HASH_FACTOR UINT64_C(0x100000001b3)
/* The key of the rules that have no word to be filed under. They are always candidates. */
#define NO_WORD HASH_START

struct rule_group {
    struct rule_entry *entries;
    size_t count;
    struct table by_word; /* a struct positions for each word's hash; empty in a small group */
};

struct positions {
    size_t *items; /* in `entries` */
    size_t count;
};

struct path_word {
    uint64_t hash;
    int before, after; /* the characters around it; 0 at the end of the text */
};

/* Start with a zeroed `word`, and pass the same one again for the next. */
static bool take_word(struct span *text, struct path_word *word)
{
    bool has_started = false;
    *word = (struct path_word){HASH_START, .before = word->after};
    while (text->len) {
        int c = segment_take_char(text, READ_LOOSELY);
        if (c >= 0x80 || ascii_is_alnum((char)c)) {
            word->hash = (word->hash ^ (unsigned)c) * HASH_FACTOR;
            has_started = true;
        } else if (has_started) {
            word->after = c;
            break;
        } else {
            word->before = c;
        }
    }
    return has_started;
}

/* The word with the fewest rules so far, which keeps apart rules that share most of their words. */
static uint64_t choose_word(const struct rule_group *group, const struct path *pattern)
{
    uint64_t best = NO_WORD;
    size_t fewest = SIZE_MAX;
    /* Some readings drop the text after a semicolon, so a path need not have those words. */
    struct span text = pattern->ambiguities & READ_LATE_PARAMS ? SPAN("") : pattern->text;

    for (struct path_word word = {0}; fewest && take_word(&text, &word);) {
        if (word.before == '*' || word.after == '*')
            continue;
        const struct positions *filed = table_get(&group->by_word, TABLE_KEY(word.hash));
        if ((filed ? filed->count : 0) < fewest) {
            fewest = filed ? filed->count : 0;
            best = word.hash;
        }
    }
    return best;
}

static void file_rule(struct rule_group *group, size_t position)
{
    uint64_t hash = choose_word(group, &group->entries[position].rule->path);
    struct positions *filed = table_get(&group->by_word, TABLE_KEY(hash));
    if (!filed) {
        filed = NEW(struct positions);
        table_put(&group->by_word, TABLE_KEY(hash), filed);
    }
    *APPEND(filed->items, filed->count) = position;
}

void rule_index_add(struct rule_index *index, const struct rule *rule, const void *owner)
{
    struct rule_group *group = host_index_get(&index->groups_by_host, &rule->host);
    if (!group) {
        group = *APPEND(index->groups, index->group_count) = NEW(struct rule_group);
        host_index_add(&index->groups_by_host, &rule->host, group);
        if (rule->host.base.is_this_machine)
            *APPEND(index->local_groups, index->local_count) = group;
    }
    size_t first_unfiled = group->by_word.count ? group->count : 0;
    *APPEND(group->entries, group->count) = (struct rule_entry){rule, owner};
    for (size_t i = first_unfiled; group->count > SCANNED_RULES_MAX && i < group->count; i++)
        file_rule(group, i);
}

static void free_positions(void *value)
{
    struct positions *filed = value;
    mem_free(filed->items);
    mem_free(filed);
}

void rule_index_free(struct rule_index *index)
{
    for (size_t i = 0; i < index->group_count; i++) {
        table_free(&index->groups[i]->by_word, free_positions);
        mem_free(index->groups[i]->entries);
        mem_free(index->groups[i]);
    }
    mem_free(index->groups);
    mem_free(index->local_groups);
    host_index_free(&index->groups_by_host);
    *index = (struct rule_index){0};
}

static void mark_candidates(bool *is_candidate, const struct rule_group *group, uint64_t hash)
{
    const struct positions *filed = table_get(&group->by_word, TABLE_KEY(hash));
    /* A path may repeat a word thousands of times. */
    if (!filed || is_candidate[filed->items[0]])
        return;
    for (size_t i = 0; i < filed->count; i++)
        is_candidate[filed->items[i]] = true;
}

/* NULL if every rule is a candidate. P7: an exhausted budget must hide no deny rule. */
static bool *find_candidates(const struct rule_group *group, const struct path *path,
                             struct match_budget *budget)
{
    if (!path || !group->by_word.count ||
        !match_budget_spend(budget, path->text.len / BYTES_PER_STEP))
        return NULL;

    AUTO_FREE bool *is_candidate = mem_array(group->count, sizeof(bool));
    struct span text = path->text;
    mark_candidates(is_candidate, group, NO_WORD);
    for (struct path_word word = {0}; take_word(&text, &word);) {
        if (!match_budget_spend(budget, STEPS_PER_LOOKUP))
            return NULL;
        mark_candidates(is_candidate, group, word.hash);
    }
    return TAKE(is_candidate);
}

static bool enter_next_group(struct rule_cursor *cursor)
{
    const struct rule_index *index = cursor->index;
    rule_cursor_free(cursor);
    cursor->group = NULL;
    REQUIRE(cursor->groups_visited < (cursor->listed ? cursor->listed_count : index->group_count));
    cursor->group = cursor->listed ? cursor->listed[cursor->groups_visited]
                                   : host_index_next(&index->groups_by_host, &cursor->hosts);
    REQUIRE(cursor->group);
    cursor->groups_visited++;
    cursor->next = 0;
    cursor->is_candidate = find_candidates(cursor->group, cursor->path, cursor->budget);
    return true;
}

const struct rule_entry *rule_cursor_next(struct rule_cursor *cursor)
{
    do {
        size_t left = cursor->group ? cursor->group->count - cursor->next : 0;
        size_t skipped = cursor->is_candidate
                             ? span_find(span_make(cursor->is_candidate + cursor->next, left), true)
                             : 0;
        if (skipped < left) {
            cursor->next += skipped + 1;
            return &cursor->group->entries[cursor->next - 1];
        }
    } while (enter_next_group(cursor));
    return NULL;
}

struct rule_cursor rule_index_search_overlaps(const struct rule_index *index,
                                              const struct host_pattern *pattern)
{
    bool needs_all = pattern->reach != HOST_EXACT || pattern->base.is_this_machine;
    return (struct rule_cursor){index, host_cursor_over(pattern),
                                .listed = needs_all ? index->groups : NULL,
                                .listed_count = index->group_count};
}

struct rule_cursor rule_index_search_local(const struct rule_index *index, const struct path *path,
                                           struct match_budget *budget)
{
    return (struct rule_cursor){index,  {.is_done = true},   path,
                                budget, index->local_groups, index->local_count};
}
