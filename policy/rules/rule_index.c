#include "policy/rules/rule_index.h"

#include <stdlib.h>

#include "policy/rules/path_index.h"

/* To try so many rules costs no more than to walk a tree. */
#define FEW 4

/* The rules of one host pattern. Once they are more than a few, their paths are indexed. */
struct shelf {
    struct rule_entry *entries;
    size_t count;
    struct path_index portless;
    struct table by_port; /* a path_index for each port that a rule names */
};

static void file_path(struct rule_index *index, struct shelf *shelf, size_t number)
{
    const struct rule *rule = shelf->entries[number].rule;
    struct path_index *paths =
        rule->names_port ? table_get(&shelf->by_port, TABLE_KEY(rule->port)) : &shelf->portless;
    if (!paths) {
        paths = NEW(struct path_index);
        table_put(&shelf->by_port, TABLE_KEY(rule->port), paths);
    }
    index->size += path_index_add(paths, &rule->path, index->widest, number);
}

void rule_index_add(struct rule_index *index, const struct rule *rule, const void *owner)
{
    struct shelf *shelf = host_index_get(&index->shelves, &rule->host);
    if (!shelf) {
        shelf = NEW(struct shelf);
        host_index_add(&index->shelves, &rule->host, shelf);
    }
    *APPEND(shelf->entries, shelf->count) = (struct rule_entry){rule, owner};
    if (shelf->count <= FEW)
        return;
    for (size_t number = shelf->count == FEW + 1 ? 0 : shelf->count - 1; number < shelf->count;)
        file_path(index, shelf, number++);
}

static void free_paths(void *paths)
{
    path_index_free(paths);
    mem_free(paths);
}

static void free_shelf(void *value)
{
    struct shelf *shelf = value;
    path_index_free(&shelf->portless);
    table_free(&shelf->by_port, free_paths);
    mem_free(shelf->entries);
    mem_free(shelf);
}

void rule_index_free(struct rule_index *index)
{
    host_index_free_values(&index->shelves, free_shelf);
    *index = (struct rule_index){0};
}

static void sieve_paths(const struct path_index *paths, const struct rule_search *search,
                        struct path_visitor visitor)
{
    if (!paths || paths->all.count == 0)
        return;
    if (search->wants_overlaps)
        path_index_search_overlaps(paths, search->path, visitor);
    else if (search->path)
        path_index_search(paths, search->path, search->strictness, visitor);
    else
        visitor.visit(visitor.context, &paths->all);
}

static void sieve(const struct shelf *shelf, const struct rule_search *search,
                  struct path_visitor visitor)
{
    static size_t first_few[FEW] = {0, 1, 2, 3};
    if (shelf->count <= FEW) {
        visitor.visit(visitor.context, &(struct path_numbers){first_few, shelf->count});
        return;
    }
    sieve_paths(table_get(&shelf->by_port, TABLE_KEY(search->port)), search, visitor);
    if (search->strictness == MATCH_LOOSE || search->port == scheme_default_port(SCHEME_HTTPS) ||
        search->port == scheme_default_port(SCHEME_HTTP))
        sieve_paths(&shelf->portless, search, visitor);
}

struct finding {
    const struct rule_search *search;
    const struct shelf *shelf;
    size_t first;      /* of those that have passed; the shelf's count if none has */
    uint64_t overruns; /* when the search began */
};

static bool is_given_up(const struct finding *finding)
{
    return finding->search->strictness == MATCH_STRICT && path_overruns() != finding->overruns;
}

static void find_earlier(void *context, const struct path_numbers *numbers)
{
    struct finding *finding = context;
    const struct rule_search *search = finding->search;
    for (size_t i = 0; i < numbers->count && numbers->items[i] < finding->first; i++) {
        if (search->test(&finding->shelf->entries[numbers->items[i]], search->context))
            finding->first = numbers->items[i];
        else if (is_given_up(finding))
            return;
    }
}

const struct rule_entry *rule_index_find(const struct rule_index *index, struct rule_search search)
{
    struct finding finding = {&search, .overruns = path_overruns()};
    while ((finding.shelf = host_index_next(&index->shelves, &search.hosts))) {
        finding.first = finding.shelf->count;
        sieve(finding.shelf, &search, (struct path_visitor){find_earlier, &finding});
        if (is_given_up(&finding))
            return NULL;
        if (finding.first < finding.shelf->count)
            return &finding.shelf->entries[finding.first];
    }
    return NULL;
}

static void gather(void *context, const struct path_numbers *numbers)
{
    struct path_numbers *all = context;
    for (size_t i = 0; i < numbers->count; i++)
        *APPEND(all->items, all->count) = numbers->items[i];
}

static int compare_numbers(const void *a, const void *b)
{
    return (*(const size_t *)a > *(const size_t *)b) - (*(const size_t *)a < *(const size_t *)b);
}

static bool all_on_shelf(const struct shelf *shelf, const struct rule_search *search)
{
    struct path_numbers found = {0};
    sieve(shelf, search, (struct path_visitor){gather, &found});
    AUTO_FREE size_t *numbers = found.items;

    if (found.count > 1)
        qsort(numbers, found.count, sizeof *numbers, compare_numbers);
    for (size_t i = 0; i < found.count; i++) {
        if (i == 0 || numbers[i] != numbers[i - 1])
            REQUIRE(search->test(&shelf->entries[numbers[i]], search->context));
    }
    return true;
}

bool rule_index_all(const struct rule_index *index, struct rule_search search)
{
    for (const struct shelf *shelf; (shelf = host_index_next(&index->shelves, &search.hosts));)
        REQUIRE(all_on_shelf(shelf, &search));
    return true;
}
