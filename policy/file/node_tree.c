#include "policy/file/node_tree.h"

#include <yaml.h>

#include "common/log.h"
#include "common/table.h"
#include "common/text.h"

struct node *node_new(struct node_tree *tree, enum node_kind kind, struct position at,
                      struct span text)
{
    struct node *node = mem_alloc(sizeof *node + text.len + 1);
    if (text.len)
        memcpy(node + 1, text.ptr, text.len);
    node->kind = kind;
    node->at = at;
    node->text = span_make(node + 1, text.len);
    node->older = tree->newest;
    tree->newest = node;
    return node;
}

void node_add(struct node *parent, const struct node *key, const struct node *value)
{
    *APPEND(parent->entries, parent->count) = (struct node_entry){key, value};
}

void node_add_text(struct node_tree *tree, struct node *map, const char *key, struct span text)
{
    node_add(map, node_new(tree, NODE_TEXT, map->at, span_of(key)),
             node_new(tree, NODE_TEXT, map->at, text));
}

const struct node *node_get(const struct node *map, const char *key)
{
    for (size_t i = 0; map->kind == NODE_MAP && i < map->count; i++) {
        if (span_equal(map->entries[i].key->text, span_of(key)))
            return map->entries[i].value;
    }
    return NULL;
}

bool node_has_value(const struct node *map, const char *key)
{
    const struct node *value = node_get(map, key);
    return value && value->kind != NODE_NULL && (value->kind != NODE_LIST || value->count);
}

void node_tree_free(struct node_tree *tree)
{
    while (tree->newest) {
        struct node *node = tree->newest;
        tree->newest = node->older;
        mem_free(node->entries);
        mem_free(node);
    }
    tree->root = NULL;
}

/* Errors in the YAML text, each with its position and a fix. No error repeats the text. */

#define CURLY_QUOTES_ERROR "YAML does not take curly quotation marks; use straight quotes (\")"
#define SLASH_COMMENT_ERROR "// does not start a comment in YAML; write # in its place"
#define ODD_SPACE_ERROR                                                                        \
    "there is a no-break, wide or zero-width space here, perhaps from a web page; type plain " \
    "spaces in its place"

static struct position position_of(yaml_mark_t mark)
{
    return (struct position){(unsigned)mark.line + 1, (unsigned)mark.column + 1};
}

/* Found by a phrase of libyaml's problem or context. The first row that fits decides. */
static const struct {
    const char *phrase;
    bool is_at_start; /* of the thing that was being read, rather than where reading stopped */
    const char *advice;
} causes[] = {
    {"scanning an alias", true,
     "YAML reads a leading * as an alias; put the value in quotes, like \"*.example.com\""},
    {"mapping values are not allowed", false,
     "a colon and a space start a value, and none may start here; put text that holds them in "
     "quotes, or check that this key lines up with its neighbours and the line above has its "
     "colon"},
    {"invalid Unicode", false,
     "YAML does not take surrogate pairs; write the character itself, or \\U and eight digits"},
    {"escape", false,
     "a backslash starts an escape inside double quotes; double it, or use single quotes"},
    {"hexdecimal", false,
     "a backslash starts an escape inside double quotes; double it, or use single quotes"},
    {"quoted scalar", true, "this quote is never closed; add the closing one"},
    {"simple key", true, "this key has no colon; add a colon and a space after it"},
    {"flow sequence", false,
     "a comma or ] is missing; close the list, and put entries that hold [ ] { } , or ? in quotes"},
    {"flow mapping", false,
     "a comma or } is missing; close the braces, and put values that hold [ ] { } , or ? in "
     "quotes"},
    {"cannot start any token", false,
     "a value cannot start with this character; put the value in quotes"},
    {"block", false,
     "this does not fit the lines above; line it up with its neighbours, and check the quotes and "
     "brackets before it"},
};

/*
 * libyaml decodes the values. This walks the same bytes, in the encoding that libyaml has found,
 * only to look at lines and to count positions.
 */
struct text_walk {
    struct span rest;
    yaml_encoding_t encoding;
    struct position at; /* of the next character */
};

static uint32_t take_code(struct text_walk *walk)
{
    uint32_t code = 0;
    if (walk->encoding == YAML_UTF16LE_ENCODING || walk->encoding == YAML_UTF16BE_ENCODING)
        utf16_take(&walk->rest, walk->encoding == YAML_UTF16BE_ENCODING, &code);
    else
        utf8_take(&walk->rest, &code);
    return code;
}

static struct text_walk walk_start(struct span bytes, yaml_encoding_t encoding)
{
    const struct text_walk start = {bytes, encoding, {1, 1}};
    struct text_walk after_mark = start;
    return bytes.len && take_code(&after_mark) == 0xfeff ? after_mark : start;
}

/* Gives '\n' for each kind of line end. */
static uint32_t walk_next(struct text_walk *walk)
{
    uint32_t code = take_code(walk);
    if (code == '\r') {
        struct text_walk ahead = *walk;
        if (ahead.rest.len && take_code(&ahead) == '\n')
            *walk = ahead;
        code = '\n';
    }
    walk->at = code == '\n' ? (struct position){walk->at.line + 1, 1}
                            : (struct position){walk->at.line, walk->at.column + 1};
    return code;
}

static bool walk_starts_with(struct text_walk walk, const char *ascii)
{
    for (; *ascii; ascii++)
        REQUIRE(walk.rest.len && walk_next(&walk) == (uint32_t)*ascii);
    return true;
}

/*
 * Fails on text that libyaml would take, but not as the operator sees it, or not in bounded time.
 * Sets `has_odd_spaces` if the file holds a character for which text_is_odd_space holds.
 */
static bool check_yaml_text(struct span bytes, yaml_encoding_t encoding, bool *has_odd_spaces,
                            struct position *at, struct error *err)
{
    for (struct text_walk walk = walk_start(bytes, encoding); walk.rest.len;) {
        *at = walk.at;
        uint32_t code = walk_next(&walk);
        /* libyaml compares each %TAG with all before it, and copies its prefix at each use. */
        if (code == '%' && at->column == 1 && walk_starts_with(walk, "TAG"))
            return FAIL(err, "Postern does not use YAML tags; remove this %%TAG line");
        /* libyaml ends a line, and so a comment, at these, where most editors show no line end. */
        if (code == 0x85 || code == 0x2028 || code == 0x2029)
            return FAIL(err, "there is an invisible line break (U+%04X) here; remove it", code);
        *has_odd_spaces |= code >= 0x80 && text_is_odd_space(code);
    }
    return true;
}

static void describe_bad_bytes(const yaml_parser_t *parser, struct span bytes, struct position *at,
                               struct error *err)
{
    struct text_walk walk = walk_start(span_head(bytes, parser->problem_offset), parser->encoding);
    while (walk.rest.len)
        walk_next(&walk);
    *at = walk.at;

    if (!strstr(parser->problem, "control characters"))
        error_format(err,
                     "this is not valid text (%s); save the file as UTF-8, or convert it with a "
                     "command like `iconv -f WINDOWS-1252 -t UTF-8 OLD > NEW`",
                     parser->problem);
    else if (parser->problem_value == 0)
        error_format(err, "there is a NUL here, as in UTF-32 or in UTF-16 without a byte order "
                          "mark; save the file as UTF-8, or convert it with `iconv -f UTF-32 -t "
                          "UTF-8 OLD > NEW` (or -f UTF-16LE, UTF-16BE, UTF-32BE)");
    else
        error_format(err, "there is a control character (U+%04X) here; remove it",
                     (unsigned)parser->problem_value);
}

/* Adds the line in UTF-8, without its end. There is no line 0. */
static void add_line(struct buf *out, struct text_walk walk, unsigned line)
{
    while (walk.rest.len && walk.at.line <= line) {
        uint32_t code = walk_next(&walk);
        if (walk.at.line == line && code != '\n')
            utf8_add(out, code);
    }
}

/* For a line that was pasted from somewhere else, libyaml's own message would mislead. */
static const char *find_pasted_cause(struct span line)
{
    struct span content = span_trim(line);
    if (span_starts_with(content, SPAN("```")))
        return "this is a Markdown fence, not YAML; remove the lines that start with ```";
    if (span_starts_with(content, SPAN("// ")))
        return SLASH_COMMENT_ERROR;
    struct span code = content.len && content.ptr[0] == '#'
                           ? span_head(line, span_find(line, '#'))
                           : span_head(line, span_search(line, SPAN(" #")));
    return text_has_odd_space(code) ? ODD_SPACE_ERROR : NULL;
}

static bool mentions(const char *words, const char *phrase)
{
    return words && strstr(words, phrase);
}

/* NULL if no better words than libyaml's are known. It may move `at`. */
static const char *find_cause(const yaml_parser_t *parser, struct span line, struct span line_above,
                              struct position *at)
{
    bool in_flow = mentions(parser->context, "flow");
    /* Such a line reads as the start of a value, so libyaml may fail only on the next one. */
    if (find_pasted_cause(line_above)) {
        *at = (struct position){at->line - 1, 1};
        return find_pasted_cause(line_above);
    }
    if (find_pasted_cause(line))
        return find_pasted_cause(line);
    if (!in_flow && span_contains(line, '\t')) {
        at->column = (unsigned)span_find(line, '\t') + 1;
        return "YAML does not allow a tab here; remove it, and indent with spaces";
    }
    if (text_has_curly_quote(span_head(line, span_search(line, SPAN(" #")))))
        return CURLY_QUOTES_ERROR;
    if (in_flow && line.len == 0 && !mentions(parser->context, "node")) {
        *at = position_of(parser->context_mark);
        return "this bracket is never closed; add the closing one";
    }
    for (size_t i = 0; i < COUNT_OF(causes); i++) {
        if (mentions(parser->problem, causes[i].phrase) ||
            mentions(parser->context, causes[i].phrase)) {
            *at = causes[i].is_at_start ? position_of(parser->context_mark) : *at;
            return causes[i].advice;
        }
    }
    return NULL;
}

/* Describes the error on which `parser` has failed in `bytes`. */
static void describe_yaml_error(const yaml_parser_t *parser, struct span bytes, struct position *at,
                                struct error *err)
{
    if (parser->error == YAML_MEMORY_ERROR)
        log_fatal("out of memory");
    if (parser->error == YAML_READER_ERROR) {
        describe_bad_bytes(parser, bytes, at, err);
        return;
    }
    AUTO_BUF struct buf line = {0};
    AUTO_BUF struct buf line_above = {0};
    *at = position_of(parser->problem_mark);
    add_line(&line, walk_start(bytes, parser->encoding), at->line);
    add_line(&line_above, walk_start(bytes, parser->encoding), at->line - 1);

    const char *cause = find_cause(parser, buf_span(&line), buf_span(&line_above), at);
    if (cause)
        error_format(err, "%s", cause);
    else
        error_format(err, "this is not valid YAML (%s); check the quotes, brackets and indentation",
                     parser->problem ?: "no reason is given");
}

/* Building a tree from libyaml's events. */

/* The size of a node, or of all that has been read, with its aliases expanded. */
struct tree_size {
    size_t nodes, text, depth;
};

struct yaml_anchor {
    const struct node *node;
    struct tree_size size;
};

struct tree_builder {
    yaml_parser_t parser;
    yaml_event_t event; /* the one being looked at */
    struct span bytes;
    bool has_odd_spaces;
    struct node_tree *tree;
    struct position at; /* of the event, unless an error has moved it */
    struct table anchors;
    struct tree_size total; /* its depth is the greatest within the node being read */
};

/* For an error that lies elsewhere than at the current event. */
#define FAIL_AT(position, ...) (builder->at = (position), FAIL(err, __VA_ARGS__))

static bool read_node(struct tree_builder *builder, size_t depth, const struct node **node,
                      struct error *err);

static bool advance(struct tree_builder *builder, struct error *err)
{
    yaml_event_delete(&builder->event);
    bool is_parsed = yaml_parser_parse(&builder->parser, &builder->event);
    builder->at = position_of(builder->event.start_mark);
    if (!is_parsed)
        describe_yaml_error(&builder->parser, builder->bytes, &builder->at, err);
    return is_parsed;
}

static bool count(struct tree_builder *builder, size_t depth, struct tree_size more,
                  struct error *err)
{
    struct tree_size *total = &builder->total;
    total->nodes += more.nodes;
    total->text += more.text;
    total->depth = MAX(total->depth, depth + more.depth);
    if (total->depth > NODE_TREE_DEPTH_MAX)
        return FAIL(err, "this is nested more than %d deep; flatten it", NODE_TREE_DEPTH_MAX);
    if (total->nodes > NODE_TREE_NODES_MAX || total->text > NODE_TREE_TEXT_MAX)
        return FAIL(err,
                    "with its aliases expanded the policy has more than %zu values or %zu "
                    "MiB of text; repeat less",
                    NODE_TREE_NODES_MAX, NODE_TREE_TEXT_MAX / MIB);
    return true;
}

static bool read_alias(struct tree_builder *builder, size_t depth, const struct node **node,
                       struct error *err)
{
    struct span name = span_of((const char *)builder->event.data.alias.anchor);
    const struct yaml_anchor *anchor = table_get(&builder->anchors, name);
    if (!anchor)
        return FAIL(err, "this alias names no anchor that is complete above it; define the "
                         "anchor first, or put a value that starts with * in quotes");
    *node = anchor->node;
    return count(builder, depth, anchor->size, err);
}

static bool spells_null(struct span text)
{
    return text.len == 0 || span_equal(text, SPAN("~")) || span_equal_nocase(text, SPAN("null"));
}

static bool is_space(char c)
{
    return c == ' ' || c == '\t' || c == '\n';
}

/* Without quotes, these would silently become part of the value, or hide where the value ends. */
static bool check_plain_scalar(const yaml_event_t *event, struct span text, struct error *err)
{
    uint32_t first;
    if (text.len && utf8_take(&(struct span){text.ptr, text.len}, &first) &&
        text_is_curly_quote(first))
        return FAIL(err, CURLY_QUOTES_ERROR);
    if (text_has_odd_space(text))
        return FAIL(err, ODD_SPACE_ERROR);
    bool has_lines = event->end_mark.line > event->start_mark.line;
    if (span_starts_with(text, SPAN("// ")) ||
        (has_lines && (span_search(text, SPAN(" // ")) < text.len ||
                       span_search(text, SPAN("\n// ")) < text.len)))
        return FAIL(err, SLASH_COMMENT_ERROR);
    return true;
}

static bool read_scalar(struct tree_builder *builder, const struct node **node, struct error *err)
{
    const yaml_event_t *event = &builder->event;
    struct span text = span_make(event->data.scalar.value, event->data.scalar.length);
    bool is_plain = event->data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
    TRY(!is_plain || check_plain_scalar(event, text, err));
    /* U+FFFD is left where an editor could not decode a character. A rule with it never matches. */
    if (span_contains(text, '\0') || span_search(text, SPAN("\ufffd")) < text.len)
        return FAIL(
            err,
            "this holds a control character, or the mark of a damaged one (U+FFFD); type it again");

    /* In quotes, a pasted odd space counts as a plain one. To mean one, write its \u escape. */
    AUTO_BUF struct buf plain = {0};
    if (builder->has_odd_spaces) {
        text_add_plain_spaces(&plain, text);
        text = buf_span(&plain);
    }
    text = span_strip(text, is_space);

    enum node_kind kind = is_plain && spells_null(text) ? NODE_NULL : NODE_TEXT;
    *node = node_new(builder->tree, kind, builder->at, text);
    return count(builder, 0, (struct tree_size){.text = text.len}, err);
}

static bool read_list(struct tree_builder *builder, size_t depth, struct node *list,
                      struct error *err)
{
    while (builder->event.type != YAML_SEQUENCE_END_EVENT) {
        const struct node *item = NULL;
        TRY(read_node(builder, depth, &item, err));
        node_add(list, NULL, item);
    }
    return true;
}

/* The map's own keys win, then those of earlier maps. `seen` holds the keys so far. */
static bool merge(struct tree_builder *builder, struct node *map, const struct node *from,
                  struct table *seen, struct error *err)
{
    if (from->kind == NODE_TEXT)
        return FAIL_AT(from->at, "<< merges only maps; give it the alias of one, like <<: *base");
    for (size_t i = 0; i < from->count; i++) {
        const struct node_entry *entry = &from->entries[i];
        if (from->kind == NODE_LIST)
            TRY(merge(builder, map, entry->value, seen, err));
        else if (!table_put(seen, entry->key->text, (void *)entry->key))
            node_add(map, entry->key, entry->value);
    }
    return true;
}

static bool read_key(struct tree_builder *builder, size_t depth, struct table *seen,
                     const struct node **key, struct error *err)
{
    TRY(read_node(builder, depth, key, err));
    if ((*key)->kind == NODE_LIST || (*key)->kind == NODE_MAP)
        return FAIL_AT((*key)->at,
                       "a list or a map stands where a key belongs; put text that holds "
                       "[ ] or { } in quotes");
    const struct node *first = table_put(seen, (*key)->text, (void *)*key);
    if (first)
        return FAIL_AT((*key)->at,
                       "the key \"%.*s\" is repeated (it is on line %u too); join the two, "
                       "or remove one",
                       NAME_ARGS(first->text), first->at.line);
    return true;
}

static void free_keys(struct table *keys)
{
    table_free(keys, NULL);
}

static bool read_map(struct tree_builder *builder, size_t depth, struct node *map,
                     struct error *err)
{
    AUTO(free_keys) struct table seen = {0};
    const struct node *merged = NULL;
    while (builder->event.type != YAML_MAPPING_END_EVENT) {
        const struct node *key = NULL;
        const struct node *value = NULL;
        TRY(read_key(builder, depth, &seen, &key, err) && read_node(builder, depth, &value, err));
        if (span_equal(key->text, SPAN("<<")))
            merged = value;
        else
            node_add(map, key, value);
    }
    return !merged || merge(builder, map, merged, &seen, err);
}

/* Leaves the builder at the node's last event. */
static bool read_content(struct tree_builder *builder, size_t depth, const struct node **node,
                         struct error *err)
{
    TRY(count(builder, depth, (struct tree_size){.nodes = 1, .depth = 1}, err));
    if (builder->event.type == YAML_SCALAR_EVENT)
        return read_scalar(builder, node, err);

    bool is_list = builder->event.type == YAML_SEQUENCE_START_EVENT;
    struct node *parent =
        node_new(builder->tree, is_list ? NODE_LIST : NODE_MAP, builder->at, SPAN(""));
    *node = parent;
    return advance(builder, err) &&
           (is_list ? read_list : read_map)(builder, depth + 1, parent, err);
}

/* The anchor and the tag of the node that starts with `event`. Either may be empty. */
static void get_properties(const yaml_event_t *event, struct span *anchor, struct span *tag)
{
    bool is_scalar = event->type == YAML_SCALAR_EVENT;
    bool is_list = event->type == YAML_SEQUENCE_START_EVENT;
#define PROPERTY(name)                                                 \
    span_of((const char *)(is_scalar ? event->data.scalar.name         \
                           : is_list ? event->data.sequence_start.name \
                                     : event->data.mapping_start.name))
    *anchor = PROPERTY(anchor);
    *tag = PROPERTY(tag);
#undef PROPERTY
}

/* Reads the node that starts at the current event, and moves past it. */
static bool read_node(struct tree_builder *builder, size_t depth, const struct node **node,
                      struct error *err)
{
    if (builder->event.type == YAML_ALIAS_EVENT)
        return read_alias(builder, depth, node, err) && advance(builder, err);

    struct span name;
    struct span tag;
    get_properties(&builder->event, &name, &tag);
    if (tag.len && !span_starts_with(tag, SPAN("tag:yaml.org,2002:")))
        return FAIL(err, "YAML reads a leading ! as a tag, and Postern uses none; remove it "
                         "(to exclude a host, list it under deny)");
    AUTO_FREE char *anchor_name = name.len ? span_dup(name) : NULL;

    struct tree_size before = builder->total;
    builder->total.depth = 0;
    TRY(read_content(builder, depth, node, err));
    if (anchor_name) {
        struct yaml_anchor *anchor = NEW(struct yaml_anchor);
        anchor->node = *node;
        anchor->size =
            (struct tree_size){builder->total.nodes - before.nodes,
                               builder->total.text - before.text, builder->total.depth - depth};
        mem_free(table_put(&builder->anchors, span_of(anchor_name), anchor));
    }
    builder->total.depth = MAX(builder->total.depth, before.depth);
    return advance(builder, err);
}

/* Empty documents, as after a last "---", do not count. */
static bool read_stream(struct tree_builder *builder, struct error *err)
{
    const struct node *only = NULL;
    TRY(advance(builder, err));
    TRY(check_yaml_text(builder->bytes, builder->event.data.stream_start.encoding,
                        &builder->has_odd_spaces, &builder->at, err));
    TRY(advance(builder, err));
    while (builder->event.type != YAML_STREAM_END_EVENT) {
        const struct node *root = NULL;
        TRY(advance(builder, err) && read_node(builder, 0, &root, err) && advance(builder, err));
        if (root->kind == NODE_NULL)
            continue;
        builder->at = root->at;
        if (only)
            return FAIL(err, "a second YAML document starts here; remove the \"---\" above it");
        only = root;
    }
    builder->at = (struct position){1, 1};
    builder->tree->root = only;
    return only ||
           FAIL(err, "the policy is empty; start it with \"version: 1\", or see `postern init`");
}

bool node_tree_parse(struct node_tree *tree, struct span bytes, struct position *at,
                     struct error *err)
{
    struct tree_builder builder = {.bytes = bytes, .tree = tree};
    yaml_parser_t *parser =
        mem_check(yaml_parser_initialize(&builder.parser) ? &builder.parser : NULL);
    yaml_parser_set_input_string(parser, (const unsigned char *)(bytes.ptr ?: ""), bytes.len);
    bool is_read = read_stream(&builder, err);
    *at = builder.at;

    yaml_event_delete(&builder.event);
    yaml_parser_delete(parser);
    table_free(&builder.anchors, mem_free);
    return is_read;
}
