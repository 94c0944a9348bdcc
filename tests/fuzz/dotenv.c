/*
 * .env files. Line numbers only rise, line ends and a byte order mark change nothing, the entries
 * read back the same when they are written out in quotes, and a source gives its key's last value.
 *
 * Input: a file.
 */
#include "common/dotenv.h"

#include "broker/secrets/sources/dotenv_source.h"
#include "tests/fuzz/fuzz.h"

static void add_entry(struct buf *out, struct span key, struct span value)
{
    buf_printf(out, "%.*s=\"", SPAN_ARGS(key));
    for (size_t i = 0; i < value.len; i++) {
        static const char special[] = "\n\r\"\\";
        const char *at = strchr(special, value.ptr[i]);
        if (at)
            buf_add_byte(out, '\\');
        buf_add_byte(out, at ? "nr\"\\"[at - special] : value.ptr[i]);
    }
    buf_add_text(out, "\"\n");
}

/* Adds the entries in one spelling, and leaves the decoded file in `text`. */
static bool read_entries(struct buf *out, struct buf *text, struct span bytes)
{
    AUTO_DOTENV struct dotenv dotenv = {0};
    struct error err;
    REQUIRE(dotenv_open(&dotenv, bytes, &err));
    AUTO_EXACT struct span copy = exact_copy(dotenv.rest);
    dotenv.rest = copy;

    for (unsigned line = 0; dotenv_next(&dotenv); line = dotenv.line) {
        CHECK(dotenv.line > line && dotenv.line <= copy.len);
        if (dotenv.key.len)
            add_entry(out, dotenv.key, buf_span(&dotenv.value));
    }
    if (text)
        buf_add(text, copy);
    return true;
}

static void check_reads_as(struct span bytes, struct span expected)
{
    AUTO_BUF struct buf entries = {0};
    CHECK(read_entries(&entries, NULL, bytes));
    CHECK_SAME(buf_span(&entries), expected);
}

static void check_source(struct span bytes, struct span entries)
{
    const struct source source = {SOURCE_DOTENV, (char *)".env", (char *)"A"};
    AUTO_SECRET struct secret *file = secret_new_unlocked(bytes);
    struct error err;
    unsigned line_number;
    bool is_mistyped;
    AUTO_SECRET struct secret *value =
        dotenv_source_find(&source, file, &line_number, &is_mistyped, &err);
    if (!value)
        return;
    struct span last = {0};
    while (entries.len) {
        struct span line = span_take(&entries, span_find(entries, '\n') + 1);
        last = span_starts_with(line, SPAN("A=")) ? line : last;
    }
    AUTO_BUF struct buf given = {0};
    add_entry(&given, SPAN("A"), secret_reveal(value));
    CHECK_SAME(buf_span(&given), last);
}

void fuzz(struct span input)
{
    AUTO_BUF struct buf entries = {0};
    AUTO_BUF struct buf text = {0};
    if (!read_entries(&entries, &text, input))
        return;
    check_reads_as(buf_span(&entries), buf_span(&entries));
    check_source(input, buf_span(&entries));

    AUTO_BUF struct buf windows = {0};
    buf_add_text(&windows, "\xef\xbb\xbf");
    for (struct span rest = buf_span(&text); rest.len;) {
        char c = (char)take_byte(&rest);
        buf_add(&windows, c == '\n' ? SPAN("\r\n") : span_make(&c, 1));
    }
    check_reads_as(buf_span(&windows), buf_span(&entries));
}
