/*
 * Segments are compared without case or escapes, since all that any reading takes for equal is
 * equal so. Readings also split a path differently, so a pattern is filed under each of its splits,
 * and a path is looked up under each of its own.
 */
#include "policy/rules/path_index.h"

#include "policy/rules/segment.h"
#include "policy/rules/target.h"

/* What lies deeper in a pattern, or further inside a segment, is left to the match itself. */
#define DEPTH_MAX 12
#define PIECE_MAX ((size_t)32)
#define STEPS_PER_PROBE 6
/* A node's entry in the table, its shape and its list. */
#define NODE_OVERHEAD 224

/* Which bytes of a segment name a child: all, or some at its two ends, or a run anywhere in it. */
struct shape {
    uint8_t head, tail, inner;
    bool is_whole;
};

/* The children of one node that have one shape. */
struct family {
    struct shape shape;
    uint64_t initials; /* a bit for the first byte of each name, which saves most probes */
};

struct path_node {
    struct path_numbers here;  /* the patterns that end here */
    struct path_numbers below; /* those that take whatever follows */
    struct path_node *deep;    /* where a ** leads that is not a pattern's last segment */
    struct family *families;
    size_t family_count;
    struct path_node *first_child, *next_sibling;

    /* The last walk that came here, and at which segment. */
    uint64_t walk;
    size_t walked_at;
};

struct key {
    const struct path_node *parent;
    struct shape shape;
    char name[2 * PIECE_MAX];
};

/* A path under one reading, without case or escapes. Only its first `count` segments are set. */
struct split {
    size_t count;
    uint16_t starts[TARGET_PATH_MAX + 1];
    char text[TARGET_PATH_MAX];
};

static void split_path(struct split *split, struct span path, unsigned reading)
{
    uint16_t length = 0;
    split->count = split->starts[0] = 0;
    for (struct span segment; segment_take(&path, reading, &segment);) {
        while (segment.len)
            split->text[length++] = (char)segment_take_char(&segment, READ_LOOSELY);
        split->starts[++split->count] = length;
    }
}

static struct span segment_at(const struct split *split, size_t at)
{
    return span_make(split->text + split->starts[at], split->starts[at + 1] - split->starts[at]);
}

/* A strict match must hold under every reading, so the plain one is enough to sieve by. */
static unsigned readings_of(const struct path *path, enum strictness strictness)
{
    return strictness == MATCH_LOOSE ? path->doubts : 0;
}

static size_t name_length(struct shape shape)
{
    return (size_t)shape.head + shape.tail + shape.inner;
}

static uint64_t initial_of(struct shape shape, struct span segment)
{
    if (name_length(shape) == 0)
        return 1;
    size_t at = shape.head || shape.inner ? 0 : segment.len - shape.tail;
    return UINT64_C(1) << ((unsigned char)segment.ptr[at] & 63U);
}

/* The segment is at least as long as the name. For an inner run, it starts at that run. */
static struct span fill_key(struct key *key, const struct path_node *parent, struct shape shape,
                            struct span segment)
{
    key->parent = parent;
    key->shape = shape;
    memcpy(mempcpy(key->name, segment.ptr, shape.head + shape.inner),
           segment.ptr + segment.len - shape.tail, shape.tail);
    return span_make(key, offsetof(struct key, name) + name_length(shape));
}

/* For an inner run, it moves a pattern's `segment` to the start of the longest. */
static struct shape shape_of(struct span *segment)
{
    size_t head = span_find(*segment, '*');
    size_t tail = 0;
    if (head == segment->len && head <= 2 * PIECE_MAX)
        return (struct shape){(uint8_t)head, .is_whole = true};
    while (tail < segment->len && segment->ptr[segment->len - 1 - tail] != '*')
        tail++;
    if (head || tail)
        return (struct shape){(uint8_t)MIN(head, PIECE_MAX), (uint8_t)MIN(tail, PIECE_MAX)};

    struct span rest = *segment;
    for (segment->len = 0; rest.len;) {
        struct span run = span_take_until(&rest, '*');
        if (run.len > segment->len)
            *segment = run;
    }
    return (struct shape){.inner = (uint8_t)MIN(segment->len, PIECE_MAX)};
}

static struct family *family_of(struct path_node *node, struct shape shape)
{
    for (size_t i = 0; i < node->family_count; i++) {
        if (memcmp(&node->families[i].shape, &shape, sizeof shape) == 0)
            return &node->families[i];
    }
    struct family *family = APPEND(node->families, node->family_count);
    family->shape = shape;
    return family;
}

static struct path_node *new_node(size_t *size)
{
    *size += sizeof(struct path_node) + NODE_OVERHEAD;
    return NEW(struct path_node);
}

static struct path_node *add_child(struct path_index *index, struct path_node *node,
                                   struct span segment, size_t *size)
{
    if (path_is_deep_wildcard(segment))
        return node->deep = node->deep ?: new_node(size);

    struct key room;
    struct shape shape = shape_of(&segment);
    struct span key = fill_key(&room, node, shape, segment);
    struct path_node *child = table_get(&index->children, key);
    if (child)
        return child;

    child = new_node(size);
    child->next_sibling = node->first_child;
    node->first_child = child;
    family_of(node, shape)->initials |= initial_of(shape, segment);
    table_put(&index->children, key, child);
    return child;
}

static void add_number(struct path_numbers *numbers, size_t number)
{
    if (numbers->count == 0 || numbers->items[numbers->count - 1] != number)
        *APPEND(numbers->items, numbers->count) = number;
}

static struct path_numbers *add_split(struct path_index *index, const struct split *split,
                                      size_t *size)
{
    struct path_node *node = index->root;
    for (size_t at = 0; at < split->count; at++) {
        struct span segment = segment_at(split, at);
        if (at == DEPTH_MAX || (at + 1 == split->count && path_is_deep_wildcard(segment)))
            return &node->below;
        node = add_child(index, node, segment, size);
    }
    return &node->here;
}

/* No pattern stands for any path, and neither can the tree tell one that is too long to split. */
static bool can_split(const struct path *pattern)
{
    return pattern->text.len && pattern->text.len <= TARGET_PATH_MAX;
}

size_t path_index_add(struct path_index *index, const struct path *pattern, enum strictness widest,
                      size_t number)
{
    size_t size = 0;
    index->root = index->root ?: new_node(&size);
    add_number(&index->all, number);
    if (!can_split(pattern)) {
        add_number(&index->root->below, number);
        return size;
    }
    unsigned doubts = readings_of(pattern, widest);
    for (unsigned reading = doubts;; reading = (reading - 1) & doubts) {
        struct split split;
        split_path(&split, pattern->text, reading);
        add_number(add_split(index, &split, &size), number);
        if (reading == 0)
            return size;
    }
}

static void free_node(struct path_node *node)
{
    if (!node)
        return;
    while (node->first_child) {
        struct path_node *child = node->first_child;
        node->first_child = child->next_sibling;
        free_node(child);
    }
    free_node(node->deep);
    mem_free(node->here.items);
    mem_free(node->below.items);
    mem_free(node->families);
    mem_free(node);
}

void path_index_free(struct path_index *index)
{
    free_node(index->root);
    table_free(&index->children, NULL);
    mem_free(index->all.items);
    *index = (struct path_index){0};
}

struct walk {
    const struct path_index *index;
    struct path_visitor visitor;
    const struct split *split;
    uint64_t number;
};

/* Goes on from a node with the segment `at`. False if it has run out of steps. */
typedef bool step_fn(const struct walk *walk, struct path_node *node, size_t at);

static void give(struct path_visitor visitor, const struct path_numbers *numbers)
{
    if (numbers->count)
        visitor.visit(visitor.context, numbers);
}

static bool step_to_family(const struct walk *walk, const struct path_node *node,
                           const struct family *family, size_t at, step_fn *step)
{
    struct span segment = segment_at(walk->split, at);
    struct shape shape = family->shape;
    size_t length = name_length(shape);
    if (segment.len < length || (shape.is_whole && segment.len != length))
        return true;

    size_t places = shape.inner ? segment.len - length + 1 : 1;
    REQUIRE(path_spend_steps(places / PATH_BYTES_PER_STEP));
    for (; places--; span_take(&segment, 1)) {
        if (!(family->initials & initial_of(shape, segment)))
            continue;
        struct key key;
        struct path_node *child =
            table_get(&walk->index->children, fill_key(&key, node, shape, segment));
        REQUIRE(path_spend_steps(STEPS_PER_PROBE) && (!child || step(walk, child, at + 1)));
    }
    return true;
}

static bool step_to_children(const struct walk *walk, const struct path_node *node, size_t at,
                             step_fn *step)
{
    REQUIRE(path_spend_steps(1 + node->family_count));
    if (at == walk->split->count)
        give(walk->visitor, &node->here);
    for (size_t i = 0; at < walk->split->count && i < node->family_count; i++)
        REQUIRE(step_to_family(walk, node, &node->families[i], at, step));
    return true;
}

static bool step_along_path(const struct walk *walk, struct path_node *node, size_t at)
{
    bool is_first = node->walk != walk->number;
    if (!is_first && node->walked_at == at)
        return true;
    node->walk = walk->number;
    node->walked_at = at;

    /* The first arrival is at the earliest segment, so a ** takes from there all that it can. */
    if (is_first)
        give(walk->visitor, &node->below);
    for (size_t next = at; is_first && node->deep && next <= walk->split->count; next++)
        REQUIRE(step_along_path(walk, node->deep, next));
    return step_to_children(walk, node, at, step_along_path);
}

static void give_subtree(struct path_visitor visitor, const struct path_node *node)
{
    if (!node)
        return;
    give(visitor, &node->here);
    give(visitor, &node->below);
    give_subtree(visitor, node->deep);
    for (const struct path_node *child = node->first_child; child; child = child->next_sibling)
        give_subtree(visitor, child);
}

static bool step_along_pattern(const struct walk *walk, struct path_node *node, size_t at)
{
    struct span segment = at < walk->split->count ? segment_at(walk->split, at) : SPAN("");
    if (node->walk == walk->number)
        return true;
    node->walk = walk->number;

    if (path_is_deep_wildcard(segment)) {
        give_subtree(walk->visitor, node);
        return true;
    }
    give(walk->visitor, &node->below);
    give_subtree(walk->visitor, node->deep);
    if (!span_contains(segment, '*'))
        return step_to_children(walk, node, at, step_along_pattern);
    for (struct path_node *child = node->first_child; child; child = child->next_sibling)
        REQUIRE(step_along_pattern(walk, child, at + 1));
    return true;
}

static bool walk_tree(const struct path_index *index, struct span path, unsigned reading,
                      step_fn *step, struct path_visitor visitor)
{
    static uint64_t walks;
    struct split split;

    REQUIRE(path.len <= TARGET_PATH_MAX && path_spend_steps(path.len / 2));
    split_path(&split, path, reading);
    return !index->root || step(&(struct walk){index, visitor, &split, ++walks}, index->root, 0);
}

void path_index_search(const struct path_index *index, const struct path *path,
                       enum strictness strictness, struct path_visitor visitor)
{
    unsigned doubts = readings_of(path, strictness);
    for (unsigned reading = doubts;; reading = (reading - 1) & doubts) {
        if (!walk_tree(index, path->text, reading, step_along_path, visitor)) {
            give(visitor, &index->all);
            return;
        }
        if (reading == 0)
            return;
    }
}

void path_index_search_overlaps(const struct path_index *index, const struct path *pattern,
                                struct path_visitor visitor)
{
    if (!can_split(pattern) || !walk_tree(index, pattern->text, 0, step_along_pattern, visitor))
        give(visitor, &index->all);
}
