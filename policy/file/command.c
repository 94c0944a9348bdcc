/* `command:`, in its three spellings. No shell is involved, and no error repeats an argument. */
#include "common/clock.h"
#include "common/quantity.h"
#include "policy/file/from_yaml.h"
#include "policy/file/keeping.h"

#define DEFAULT_TIMEOUT (30 * CLOCK_SECOND)
#define DEFAULT_CACHE (CLOCK_SECOND * 60 * 15)
#define TIMEOUT_MAX (CLOCK_SECOND * 60 * 10)

/* A bare name is looked for on PATH when it is run. */
static bool add_word(const struct reader *reader, struct source *source, struct span word,
                     struct error *err)
{
    if (source->where)
        strlist_take(&source->arguments, span_dup(word));
    else if (word.len == 0)
        return FAIL(err, "the program's name is empty; write one like command:gh auth token");
    else
        source->where = span_contains(word, '/') ? reader_path(reader, word, err) : span_dup(word);
    return source->where != NULL;
}

static bool is_space(char c)
{
    return c == ' ' || c == '\t' || c == '\n' || c == '\r';
}

/* Quotes and backslashes work as in a shell. What else a shell would act on must be quoted. */
static bool take_word(struct span *text, struct buf *word, struct error *err)
{
    char quote = 0;
    while (text->len && (quote || !is_space(text->ptr[0]))) {
        char c = span_take(text, 1).ptr[0];
        if (c == '\\' && text->len && (!quote || (quote == '"' && strchr("\"\\$`", text->ptr[0]))))
            buf_add(word, span_take(text, 1));
        else if (quote ? c == quote : c == '"' || c == '\'')
            quote = (char)(quote ? 0 : c);
        else if (!quote && strchr("|&;<>$`", c))
            return FAIL(err,
                        "no shell runs a command, so %c means nothing there; put it in quotes "
                        "to pass it on, or write sh -c '...'",
                        c);
        else
            buf_add_byte(word, c);
    }
    return !quote || FAIL(err, "a quote in the command is not closed; add the second %c", quote);
}

static bool read_words(const struct reader *reader, struct span text, struct source *source,
                       struct error *err)
{
    for (span_take_while(&text, is_space); text.len; span_take_while(&text, is_space)) {
        AUTO_BUF struct buf word = {0};
        TRY(take_word(&text, &word, err) && add_word(reader, source, buf_span(&word), err));
    }
    return true;
}

static bool read_list(const struct reader *reader, const struct node *list, struct source *source,
                      struct error *err)
{
    for (size_t i = 0; i < list->count; i++) {
        if (list->entries[i].value->kind != NODE_TEXT)
            return FAIL(err, "word %zu of the command is not text; put it in quotes", i + 1);
        TRY(add_word(reader, source, list->entries[i].value->text, err));
    }
    return true;
}

static bool read_text(const struct reader *reader, struct span text, struct source *source,
                      struct error *err)
{
    if (!span_starts_with(text, SPAN("[")))
        return read_words(reader, text, source, err);

    AUTO_DIAGNOSTICS struct diagnostics ignored = {.path = ""};
    AUTO_DOCUMENT struct document list = {0};
    if (!document_from_yaml(&list, text, &ignored) || list.root->kind != NODE_LIST)
        return FAIL(err, "the command's list is not well formed; write one like "
                         "[\"gh\", \"auth\", \"token\"]");
    return read_list(reader, list.root, source, err);
}

static bool read_command(const struct reader *reader, const struct node *node,
                         struct source *source, struct error *err)
{
    source->kind = SOURCE_COMMAND;
    source->timeout = DEFAULT_TIMEOUT;
    source->cache = DEFAULT_CACHE;
    TRY(node->kind == NODE_LIST ? read_list(reader, node, source, err)
                                : read_text(reader, node->text, source, err));
    return source->where || FAIL(err, "the command is empty; write one like command:gh auth token");
}

bool section_command_line(struct reader *reader, struct span text, struct source *source,
                          struct error *err)
{
    return read_command(reader, &(struct node){NODE_TEXT, .text = text}, source, err);
}

/* The list has been read as a whole, since the reader would skip its nulls. */
static bool skip(struct reader *reader, const struct node *node, void *into, struct error *err)
{
    (void)reader, (void)node, (void)into, (void)err;
    return true;
}

static bool read_timeout(struct reader *reader, const struct node *node, void *into,
                         struct error *err)
{
    (void)reader;
    int64_t *timeout = into;
    TRY(quantity_parse_duration(node->text, timeout, err));
    return (*timeout > 0 && *timeout <= TIMEOUT_MAX) ||
           FAIL(err, "a command's timeout must be above 0 and at most 10m; write one like 30s");
}

static bool read_cache(struct reader *reader, const struct node *node, void *into,
                       struct error *err)
{
    (void)reader;
    return quantity_parse_duration(node->text, into, err);
}

bool section_command_map(struct reader *reader, const struct node *node, void *into,
                         struct error *err)
{
    static const struct key keys[] = {
        {"command", skip, SHAPE_TEXTS, "[gh, auth, token]"},
        {"timeout", read_timeout, SHAPE_TEXT, "30s", .offset = offsetof(struct source, timeout)},
        {"cache", read_cache, SHAPE_TEXT, "15m", .offset = offsetof(struct source, cache)},
        {0},
    };
    const struct node *command = node_get(node, "command");
    if (!command)
        return FAIL(err, "only a command is written as a map; write another source as one word, "
                         "like env:NAME, with no space after the colon");
    TRY(read_command(reader, command, into, err));
    reader_keys(reader, node, keys, into);
    return true;
}
