#include "sandbox/workspace/hidden/stand_in.h"

#include "common/dotenv.h"
#include "common/encode.h"
#include "common/secret_text.h"
#include "common/text.h"
#include "common/variable.h"
#include "sandbox/files/tree.h"

/* Enough for a port. */
#define NUMBER_DIGITS_MAX 5
#define KEY_LENGTH_MAX 128
/* A longer word in an .npmrc may be a token. */
#define WORD_LENGTH_MAX 32
/* So may a word of this length that does not look like a name. */
#define TOKEN_LENGTH_MIN 16

static bool is_among(struct span word, const char *const *list)
{
    while (*list && !span_equal_nocase(word, span_of(*list)))
        list++;
    return *list;
}

static bool is_boolean(struct span value)
{
    return is_among(value, (const char *[]){"true", "false", "yes", "no", "on", "off", NULL});
}

static bool is_small_number(struct span value)
{
    span_take_prefix(&value, SPAN("-"));
    size_t digits = span_take_while(&value, ascii_is_digit).len;
    if (digits && span_take_prefix(&value, SPAN(".")))
        digits += span_take_while(&value, ascii_is_digit).len;
    return digits && digits <= NUMBER_DIGITS_MAX && !value.len;
}

static bool ends_like_a_secret(struct span word)
{
    static const char *const endings[] = {"password", "passwd", "passphrase", "passcode", "pass",
                                          "pwd",      "pw",     "pin",        "secret",   "token",
                                          "key",      "otp",    "cvv",        "cvc"};
    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        struct span ending = span_of(endings[i]);
        if (word.len >= ending.len &&
            span_equal_nocase(span_skip(word, word.len - ending.len), ending))
            return true;
    }
    return false;
}

/* DB_PASSWORD_PROD=1234 is a password however small. MAX_TOKENS and TOKEN_TTL are quantities. */
static bool names_a_secret(struct span key)
{
    static const char *const units[] = {"ttl",     "length", "len",    "size",       "bits",
                                        "rounds",  "limit",  "expiry", "expiration", "lifetime",
                                        "timeout", "in",     "ms",     "seconds",    "minutes",
                                        "hours",   "days",   "port",   NULL};
    bool is_secret = false;
    for (; key.len; span_take(&key, 1)) {
        struct span word = span_take_while(&key, ascii_is_letter);
        is_secret = ends_like_a_secret(word) || (is_secret && !is_among(word, units));
    }
    return is_secret;
}

static bool is_plain(struct span key, struct span value)
{
    return !value.len || is_boolean(value) ||
           (is_small_number(value) && (value.len == 1 || !names_a_secret(key)));
}

/* The state that earlier lines leave for the next line. */
struct dotenv_state {
    bool is_doubtful;  /* a line was not understood, so a value may have gone on past its end */
    bool is_continued; /* the last line ended with a backslash */
    char open_quote;
    bool is_in_curly_quotes; /* as a word processor writes them */
    struct span terminator;  /* of a here document */
};

/* "c2VjcmV0IQ==" and "user: admin" read as keys, but may be lines of a longer value. */
static bool is_surely_a_key(const struct dotenv *line, const struct dotenv_state *state)
{
    struct span key = line->key, value = buf_span(&line->value);
    bool is_upper = span_all(key, variable_is_upper_char);
    bool is_conventional = is_upper && span_contains(key, '_');

    if (!key.len || key.len > KEY_LENGTH_MAX || ascii_is_digit(key.ptr[0]) ||
        variable_looks_random(key))
        return false;
    if (state->is_continued || state->open_quote || state->is_in_curly_quotes ||
        state->terminator.len)
        return false;
    if (!span_all(value, base64_is_padding))
        return is_upper || !state->is_doubtful;
    /* With its padding, the last line of base64 or base32 is a multiple of four long. */
    return is_conventional || (is_upper && !state->is_doubtful && !value.len && key.len % 4 != 3);
}

static bool is_before_terminator(char c)
{
    return strchr("-\"'\\ ", c);
}

/* Reads a doubtful line as a shell would, to find where its value ends. */
static void follow_shell(struct dotenv_state *state, struct span line)
{
    for (bool is_word_start = true; line.len;) {
        char c = span_take(&line, 1).ptr[0];
        if (c == '\\' && state->open_quote != '\'') {
            span_take(&line, 1);
        } else if (state->open_quote) {
            state->open_quote = c == state->open_quote ? '\0' : state->open_quote;
        } else if (strchr("\"'`", c)) {
            state->open_quote = c;
        } else if (c == '#' && is_word_start) {
            span_take_until(&line, '\n');
        } else if (c == '<' && span_take_prefix(&line, SPAN("<"))) {
            struct span word = line;
            span_take_while(&word, is_before_terminator);
            state->terminator = span_take_while(&word, ascii_is_identifier_char);
        }
        is_word_start = c == ' ' || c == '\t' || c == '\n';
    }
}

static void follow_curly_quotes(struct dotenv_state *state, struct span line)
{
    for (; line.len; span_take(&line, 1)) {
        if (span_starts_with(line, SPAN("\u201c")) || span_starts_with(line, SPAN("\u2018")))
            state->is_in_curly_quotes = true;
        else if (span_starts_with(line, SPAN("\u201d")) || span_starts_with(line, SPAN("\u2019")))
            state->is_in_curly_quotes = false;
    }
}

static void follow(struct dotenv_state *state, const struct dotenv *line)
{
    struct span spelling = line->spelling;
    span_drop_suffix(&spelling, SPAN("\n"));
    spelling = span_trim(spelling);
    struct span value = buf_span(&line->value);
    /* "KEY: |" starts a block of YAML, and a shell goes on reading after a lone double quote. */
    bool is_understood = line->key.len && !line->problem && !span_equal(value, SPAN("|")) &&
                         (line->is_quoted || !span_contains(value, '"'));

    state->is_doubtful |= !is_understood;
    if (!line->is_quoted)
        follow_curly_quotes(state, spelling);
    state->is_continued = span_ends_with(spelling, SPAN("\\"));
    if (state->terminator.len) {
        if (span_equal(spelling, state->terminator))
            state->terminator = SPAN("");
    } else if (!is_understood || state->open_quote) {
        follow_shell(state, spelling);
    }
}

static const char *find_placeholder(const struct stand_in_placeholders *placeholders,
                                    struct span key, struct span value)
{
    return table_get(&placeholders->by_secret, span_trim(value))
               ?: table_get(&placeholders->by_name, key);
}

static bool is_loopback(struct span value)
{
    return is_among(value, (const char *[]){"localhost", "127.0.0.1", "::1", NULL});
}

bool stand_in_for_dotenv(struct buf *out, struct span text,
                         const struct stand_in_placeholders *placeholders)
{
    AUTO_DOTENV struct dotenv dotenv = {0};
    struct dotenv_state state = {0};
    struct error ignored;

    if (!dotenv_open(&dotenv, text, &ignored))
        return true;
    /* No comment is kept, because people keep their previous key in one. */
    bool withholds = span_contains(dotenv.rest, '#');
    for (; dotenv_next(&dotenv); follow(&state, &dotenv)) {
        struct span key = dotenv.key, value = buf_span(&dotenv.value);
        if (!is_surely_a_key(&dotenv, &state)) {
            withholds = true;
            continue;
        }
        const char *placeholder = value.len ? find_placeholder(placeholders, key, value) : NULL;
        buf_printf(out, "%s%.*s=", dotenv.is_exported ? "export " : "", SPAN_ARGS(key));
        if (placeholder) {
            text_add_shell(out, span_of(placeholder));
            withholds = true;
        } else if (!dotenv.problem && is_plain(key, value)) {
            buf_add(out, value);
        } else {
            buf_add_text(out, STAND_IN_VALUE);
            withholds |= !is_loopback(value);
        }
        buf_add_byte(out, '\n');
    }
    return withholds;
}

static bool is_in_url(char c)
{
    return ascii_is_alnum(c) || strchr("./-_:", c);
}

static bool is_in_lower_word(char c)
{
    return (c >= 'a' && c <= 'z') || strchr(".-_", c);
}

static bool is_hex_letter_or_dash(char c)
{
    return (c >= 'a' && c <= 'f') || c == '-';
}

static bool has_token_in_host(struct span host)
{
    while (host.len) {
        struct span word = span_take_while(&host, ascii_is_alnum);
        if (word.len >= TOKEN_LENGTH_MIN && !span_all(word, is_in_lower_word))
            return true;
        span_take(&host, 1);
    }
    return false;
}

/* Some registries take the token as a part of the path, and all take it before an "@". */
static bool is_public_url(struct span url)
{
    if (!span_take_prefix(&url, SPAN("https:")))
        span_take_prefix(&url, SPAN("http:"));
    REQUIRE(span_take_prefix(&url, SPAN("//")) && span_all(url, is_in_url));
    REQUIRE(!has_token_in_host(span_take_until(&url, '/')));
    while (url.len) {
        struct span word = span_take_until(&url, '/');
        bool is_version = word.len <= 2;
        REQUIRE(is_version || (span_all(word, is_in_lower_word) && word.len <= WORD_LENGTH_MAX));
        REQUIRE(word.len < TOKEN_LENGTH_MIN || !span_all(word, is_hex_letter_or_dash));
    }
    return true;
}

/* ${NAME}, which npm takes from the environment. */
static bool is_reference(struct span value)
{
    return span_take_prefix(&value, SPAN("${")) && variable_take_upper(&value).len &&
           span_equal(value, SPAN("}"));
}

static bool is_in_setting(char c)
{
    return (c >= 'a' && c <= 'z') || strchr("-_[]", c);
}

/* "save-exact", "@scope:registry" or "//host/path/:_authToken". */
static bool is_npm_key(struct span key)
{
    const char *colon = key.len ? memrchr(key.ptr, ':', key.len) : NULL;
    struct span scope = span_take(&key, colon ? (size_t)(colon - key.ptr) : 0);
    span_take_prefix(&key, SPAN(":"));
    REQUIRE(key.len && (span_all(key, is_in_setting) || span_equal(key, SPAN("_authToken"))));
    return !colon || is_public_url(scope) ||
           (span_take_prefix(&scope, SPAN("@")) && span_all(scope, ascii_is_name_char));
}

/* Settings that change what is installed, and whose values are words rather than addresses. */
static bool is_npm_choice(struct span key, struct span value)
{
    static const char *const keys[] = {
        "save-prefix",     "node-linker",      "install-strategy",       "resolution-mode",
        "loglevel",        "access",           "tag-version-prefix",     "audit-level",
        "hoist-pattern[]", "use-node-version", "public-hoist-pattern[]", NULL};
    return is_among(key, keys) && value.len <= WORD_LENGTH_MAX && !variable_looks_random(value) &&
           span_all(value, ascii_is_not_control);
}

/* In npm's ini format, either of these starts a comment anywhere. */
static bool is_before_comment(char c)
{
    return c != ';' && c != '#';
}

static struct span unquote(struct span value)
{
    bool is_quoted =
        value.len > 1 && strchr("\"'", value.ptr[0]) && value.ptr[value.len - 1] == value.ptr[0];
    return is_quoted ? span_make(value.ptr + 1, value.len - 2) : value;
}

/* Adds the harmless part of the line. Returns false if anything was left out. */
static bool add_npm_line(struct buf *out, struct span line,
                         const struct stand_in_placeholders *placeholders)
{
    struct span setting = span_take_while(&line, is_before_comment);
    struct span key = span_trim(span_take_until(&setting, '='));
    struct span value = unquote(span_trim(setting));
    const char *placeholder = table_get(&placeholders->by_secret, value);
    bool is_registry = span_ends_with(key, SPAN("registry"));

    if (!value.len || !is_npm_key(key))
        return !value.len && !key.len && !line.len;
    bool is_kept = is_reference(value) || is_npm_choice(key, value) ||
                   (is_registry ? is_public_url(value) : is_plain(key, value));
    /*
     * A registry always gets a line: without it, npm would silently take a public package of the
     * same name. A hidden token gets none, as it would override the policy's token in ~/.npmrc.
     */
    if (is_kept || placeholder || is_registry)
        buf_printf(out, "%.*s=%.*s\n", SPAN_ARGS(key),
                   SPAN_ARGS(is_kept ? value : span_of(placeholder ?: STAND_IN_VALUE)));
    return is_kept && !line.len;
}

bool stand_in_for_npmrc(struct buf *out, struct span text,
                        const struct stand_in_placeholders *placeholders)
{
    AUTO_BUF struct buf decoded = {0};
    struct error ignored;
    bool withholds = false;

    if (!secret_text_decode(&decoded, text, &ignored) || span_contains(buf_span(&decoded), '\0'))
        return true;
    for (struct span rest = buf_span(&decoded); rest.len; span_take(&rest, 1))
        withholds |=
            !add_npm_line(out, span_take_while(&rest, ascii_is_not_line_end), placeholders);
    return withholds;
}

bool stand_in_for_file(struct buf *out, const char *real, enum name_kind kind,
                       const struct stand_in_placeholders *placeholders)
{
    AUTO_BUF struct buf content = {0};
    if ((kind != NAME_DOTENV && kind != NAME_NPMRC) || !tree_read_small(real, &content))
        return true;
    return (kind == NAME_DOTENV ? stand_in_for_dotenv : stand_in_for_npmrc)(out, buf_span(&content),
                                                                            placeholders);
}
