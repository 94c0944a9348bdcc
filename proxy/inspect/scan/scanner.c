#include "proxy/inspect/scan/scanner.h"

#include "common/encode.h"
#include "common/log.h"
#include "common/text.h"
#include "common/token.h"
#include "policy/regex.h"

/*
 * Undoes JSON's escapes and percent-encoding in a stream, however it is split and whatever its type
 * is said to be. Text is often JSON inside JSON or a URL inside a URL, so \\n counts as \n and
 * %2541 as %41. A zeroed struct is at the start.
 */

struct unescape {
    struct buf percent, json; /* the input of each stage that may be the start of an escape */
};

static size_t unescape_held(const struct unescape *self)
{
    return buf_len(&self->percent) + buf_len(&self->json);
}

/* Three levels of quoting put four backslashes before a letter, and seven before a quote. */
#define BACKSLASHES_MAX 8
#define PERCENT_LEVELS_MAX 3

struct unescape_cursor {
    struct span rest;
    bool ran_out; /* more text could have changed the outcome */
};

/* The next byte, which stays where it is; or NUL. */
static char peek(struct unescape_cursor *at)
{
    at->ran_out |= at->rest.len == 0;
    return at->rest.len ? *at->rest.ptr : '\0';
}

static bool take(struct unescape_cursor *at, char wanted)
{
    return peek(at) == wanted && span_take(&at->rest, 1).len;
}

static bool take_hex(struct unescape_cursor *at, int digits, uint32_t *value)
{
    uint32_t sum = 0;
    while (digits--) {
        int digit = hex_value(peek(at));
        if (digit < 0)
            return false;
        sum = sum * 16 + (uint32_t)digit;
        span_take(&at->rest, 1);
    }
    *value = sum;
    return true;
}

static bool take_percent(struct unescape_cursor *at, uint32_t *byte)
{
    if (!take(at, '%') || !take_hex(at, 2, byte))
        return false;
    for (int level = 1; level < PERCENT_LEVELS_MAX && *byte == '%'; level++) {
        struct span before = at->rest;
        if (!take_hex(at, 2, byte)) {
            at->rest = before;
            break;
        }
    }
    return true;
}

static bool take_backslashes(struct unescape_cursor *at)
{
    int count = 0;
    while (count < BACKSLASHES_MAX && take(at, '\\'))
        count++;
    return count > 0;
}

/* RFC 8259 7. */
static bool take_json(struct unescape_cursor *at, uint32_t *point)
{
    static const struct span letters = SPAN_INIT("\"/bfnrt");
    take_backslashes(at);
    size_t index = span_find(letters, peek(at));
    if (index < letters.len) {
        *point = (uint32_t) "\"/\b\f\n\r\t"[index];
        return span_take(&at->rest, 1).len;
    }
    if (!take(at, 'u') || !take_hex(at, 4, point))
        return false;
    if (!utf16_is_high(*point))
        return true;

    uint32_t low;
    if (!take_backslashes(at) || !take(at, 'u') || !take_hex(at, 4, &low) || !utf16_is_low(low))
        return false;
    *point = utf16_join(*point, low);
    return true;
}

/* Unescapes `in` into `out`, up to any unfinished escape. A mark that starts none is kept. */
static void undo(struct buf *in, char mark, bool is_end, struct buf *out)
{
    struct span rest = buf_span(in);
    for (;;) {
        buf_add(out, span_take(&rest, span_find(rest, mark)));
        if (rest.len == 0)
            break;
        struct unescape_cursor at = {rest};
        uint32_t value = 0;
        bool is_escape = mark == '%' ? take_percent(&at, &value) : take_json(&at, &value);
        if (at.ran_out && !is_end)
            break;
        rest = is_escape ? at.rest : span_skip(rest, 1);
        if (is_escape && mark != '%')
            utf8_add(out, value);
        else
            buf_add_byte(out, is_escape ? (char)value : mark);
    }
    buf_consume(in, buf_len(in) - rest.len);
}

/* Adds the unescaped text to `out`. An unfinished escape is held back, unless `is_end`. */
static void unescape_feed(struct unescape *self, struct span text, bool is_end, struct buf *out)
{
    buf_add(&self->percent, text);
    undo(&self->percent, '%', is_end, &self->json);
    undo(&self->json, '\\', is_end, out);
}

static void unescape_free(struct unescape *self)
{
    buf_free(&self->percent);
    buf_free(&self->json);
}

/* The search. */

#define PATTERNS_MAX (SCAN_BUILT_IN_MAX + SCAN_OWN_MAX)
#define TRIGGER_SIZE 3
#define TRIGGERS_MAX 64
/* This many places are tested for triggers with one branch. */
#define BATCH 8
/* How far built-in patterns look behind. */
#define BEHIND_MAX 8
/* A byte is at most this long when it is escaped once: \u0041. */
#define ESCAPE_SIZE 6
#define SLICE_SIZE (16 * KIB)

/*
 * A trigger is the first three bytes of a possible match. One pass over a text finds the triggers
 * of all built-in patterns, and each expression is tried only where one of its triggers stands.
 */
struct trigger_index {
    uint64_t triggers[TRIGGER_SIZE][256]; /* a bit for each trigger with this byte at this place */
    uint8_t pattern_of[TRIGGERS_MAX];
    size_t trigger_count;
    uint32_t starting_words;
    struct regex *regexes[SCAN_BUILT_IN_MAX];
    bool is_built;
};

/* The last bytes of a text, either as it came or unescaped. Offsets are into `text`. */
struct scan_window {
    struct buf text;
    size_t next;                      /* where built-in patterns are yet to be tried */
    size_t next_custom[SCAN_OWN_MAX]; /* the same for each of the policy's own */
    size_t undecided;                 /* how many bytes at the end may start a match */
    size_t token_left;                /* how many more letters can belong to a token */
};

struct custom_pattern {
    char *name;
    struct regex *regex;
};

struct scanner {
    const struct trigger_index *index;
    struct custom_pattern *custom;
    size_t custom_count;
    enum {
        UNSEEN,
        FOUND,
        TAKEN
    } states[PATTERNS_MAX];
    size_t untaken;

    struct scan_window plain, unescaped;
    bool has_escapes; /* until then the two texts are the same, and only `plain` is kept */
    struct unescape unescape;
    size_t line_length;
};

static uint8_t fold(uint8_t byte)
{
    if (ascii_is_digit((char)byte))
        return '0';
    return byte >> 4 == 8 ? 0x80 : (uint8_t)ascii_lower((char)byte);
}

static void index_trigger(struct trigger_index *index, struct span trigger, size_t number)
{
    if (index->trigger_count == TRIGGERS_MAX)
        log_fatal("the built-in patterns have more than %d triggers", TRIGGERS_MAX);
    for (size_t place = 0; place < TRIGGER_SIZE; place++) {
        for (unsigned byte = 0; byte <= UINT8_MAX; byte++) {
            if (fold((uint8_t)byte) == (uint8_t)trigger.ptr[place])
                index->triggers[place][byte] |= UINT64_C(1) << index->trigger_count;
        }
    }
    index->pattern_of[index->trigger_count++] = (uint8_t)number;
}

static void index_pattern(struct trigger_index *index, size_t number)
{
    const struct built_in_pattern *pattern = &scan_built_in[number];
    struct error err;
    index->regexes[number] = regex_compile(span_of(pattern->regex), true, &err);
    if (!index->regexes[number])
        log_fatal("pattern %s: %s", pattern->name, err.text);
    index->starting_words |= (uint32_t)pattern->starts_word << number;
    for (struct span rest = span_of(pattern->triggers); rest.len;)
        index_trigger(index, span_take_until(&rest, ' '), number);
}

/* Built at its first use, so that a proxy that does not scan never pays for it. */
static const struct trigger_index *index_for(enum scan_direction direction)
{
    static struct trigger_index indexes[SCAN_DIRECTION_COUNT];
    struct trigger_index *index = &indexes[direction];
    if (index->is_built)
        return index;
    for (size_t i = 0; scan_built_in[i].name; i++) {
        if (scan_built_in[i].direction == direction)
            index_pattern(index, i);
    }
    index->is_built = true;
    return index;
}

static void mark_found(struct scanner *self, size_t number)
{
    self->states[number] = FOUND;
    self->untaken++;
}

/* Tries the patterns whose bits are in `candidates`. False if one needs more text to decide. */
static bool try_built_in(struct scanner *self, uint32_t candidates, struct span text, size_t start,
                         bool is_end)
{
    bool is_decided = true;
    if (start && ascii_is_alnum(text.ptr[start - 1]))
        candidates &= ~self->index->starting_words;
    for (; candidates; candidates &= candidates - 1) {
        size_t number = (size_t)__builtin_ctz(candidates);
        bool (*confirm)(struct span) = scan_built_in[number].confirm;
        struct span match;
        if (self->states[number] != UNSEEN)
            continue;
        enum regex_result result =
            regex_search(self->index->regexes[number], text, start, is_end, &match);
        is_decided &= result != REGEX_UNDECIDED;
        if (result == REGEX_GAVE_UP || (result == REGEX_FOUND && (!confirm || confirm(match))))
            mark_found(self, number);
    }
    return is_decided;
}

static inline uint64_t triggers_at(const struct trigger_index *index, const char *text)
{
    return index->triggers[0][(uint8_t)text[0]] & index->triggers[1][(uint8_t)text[1]] &
           index->triggers[2][(uint8_t)text[2]];
}

/* The rest of `text` from its first trigger on. If there is none, fewer bytes than a trigger. */
static struct span skip_to_trigger(const struct trigger_index *index, struct span text)
{
    for (; text.len >= BATCH + TRIGGER_SIZE - 1; text = span_skip(text, BATCH)) {
        uint64_t any = 0;
#pragma GCC unroll 8
        for (size_t i = 0; i < BATCH; i++)
            any |= triggers_at(index, text.ptr + i);
        if (any)
            break;
    }
    while (text.len >= TRIGGER_SIZE && !triggers_at(index, text.ptr))
        span_take(&text, 1);
    return text;
}

static void search_built_in(struct scanner *self, struct scan_window *window, bool is_end)
{
    const struct trigger_index *index = self->index;
    struct span text = buf_span(&window->text);
    size_t first = window->next;

    struct span rest = span_skip(text, first);
    for (; (rest = skip_to_trigger(index, rest)).len >= TRIGGER_SIZE; span_take(&rest, 1)) {
        uint32_t candidates = 0;
        for (uint64_t bits = triggers_at(index, rest.ptr); bits; bits &= bits - 1)
            candidates |= 1U << index->pattern_of[__builtin_ctzll(bits)];
        if (!try_built_in(self, candidates, text, text.len - rest.len, is_end))
            window->undecided = MAX(window->undecided, rest.len);
    }
    window->next = text.len - MIN(text.len - first, MAX(window->undecided, TRIGGER_SIZE - 1));
}

/* P7: an expression that reaches its step limit counts as found, so hard text does not get by. */
static void search_custom(struct scanner *self, struct scan_window *window, size_t i, bool is_end)
{
    struct span text = buf_span(&window->text);
    struct span match;
    size_t start = window->next_custom[i];

    window->next_custom[i] = text.len;
    if (self->states[SCAN_BUILT_IN_MAX + i] != UNSEEN)
        return;
    enum regex_result result = regex_search(self->custom[i].regex, text, start, is_end, &match);
    if (result == REGEX_UNDECIDED) {
        window->next_custom[i] -= match.len;
        window->undecided = MAX(window->undecided, match.len);
    } else if (result != REGEX_ABSENT) {
        mark_found(self, SCAN_BUILT_IN_MAX + i);
    }
}

/* As span_search, but several times as fast for a short `wanted` whose ends are rare together. */
static size_t search_short(struct span text, struct span wanted)
{
    typedef char lanes __attribute__((vector_size(16)));
    typedef uint64_t words __attribute__((vector_size(16)));
    size_t extent = sizeof(lanes) + wanted.len - 1;
    size_t at = 0;
    for (; at + extent <= text.len; at += sizeof(lanes)) {
        lanes firsts;
        lanes lasts;
        memcpy(&firsts, text.ptr + at, sizeof firsts);
        memcpy(&lasts, text.ptr + at + wanted.len - 1, sizeof lasts);
        words hits = (words)((firsts == wanted.ptr[0]) & (lasts == wanted.ptr[wanted.len - 1]));
        if (!(hits[0] | hits[1]))
            continue;
        size_t offset = span_search(span_make(text.ptr + at, extent), wanted);
        if (offset < extent)
            return at + offset;
    }
    return at + span_search(span_skip(text, at), wanted);
}

/* Stars the random part of Postern's tokens from offset `at` on, so that they match no pattern. */
static void mask_tokens(struct scan_window *window, size_t at)
{
    static const struct span mark = SPAN_INIT(TOKEN_MARK);
    struct span text = buf_span(&window->text);
    while (at < text.len) {
        if (window->token_left && ascii_is_alnum(text.ptr[at])) {
            buf_bytes(&window->text)[at++] = '*';
            window->token_left--;
            continue;
        }
        at -= MIN(at, mark.len - 1);
        at += search_short(span_skip(text, at), mark) + mark.len;
        window->token_left = at <= text.len ? TOKEN_RANDOM_LENGTH : 0;
    }
}

/* Searches the bytes added from offset `fresh` on, and drops those that no match can need. */
static void search(struct scanner *self, struct scan_window *window, size_t fresh, bool is_end)
{
    mask_tokens(window, fresh);
    window->undecided = 0;
    search_built_in(self, window, is_end);
    for (size_t i = 0; i < self->custom_count; i++)
        search_custom(self, window, i, is_end);

    size_t length = buf_len(&window->text);
    size_t kept = window->undecided + BEHIND_MAX + (self->custom_count ? REGEX_REACH_MAX : 0);
    size_t dropped = is_end ? length : length - MIN(length, kept);
    buf_consume(&window->text, dropped);
    window->next -= MIN(window->next, dropped);
    for (size_t i = 0; i < self->custom_count; i++)
        window->next_custom[i] -= dropped;
    if (is_end)
        window->token_left = 0;
}

static void begin_unescaping(struct scanner *self)
{
    struct buf text = self->unescaped.text;
    buf_add(&text, buf_span(&self->plain.text));
    self->unescaped = self->plain;
    self->unescaped.text = text;
    self->has_escapes = true;
}

static void feed_slice(struct scanner *self, struct span slice, bool is_end)
{
    if (!self->has_escapes && (span_contains(slice, '\\') || span_contains(slice, '%')))
        begin_unescaping(self);

    size_t fresh = buf_len(&self->plain.text);
    buf_add(&self->plain.text, slice);
    search(self, &self->plain, fresh, is_end);
    if (self->has_escapes) {
        fresh = buf_len(&self->unescaped.text);
        unescape_feed(&self->unescape, slice, is_end, &self->unescaped.text);
        search(self, &self->unescaped, fresh, is_end);
    }
    self->has_escapes &= !is_end;
}

void scanner_feed(struct scanner *self, struct span piece, bool is_end)
{
    const char *newline = piece.len ? memrchr(piece.ptr, '\n', piece.len) : NULL;
    self->line_length =
        newline ? (size_t)(piece.ptr + piece.len - newline - 1) : self->line_length + piece.len;
    while (piece.len > SLICE_SIZE)
        feed_slice(self, span_take(&piece, SLICE_SIZE), false);
    feed_slice(self, piece, is_end);
    if (is_end)
        self->line_length = 0;
}

size_t scanner_undecided(const struct scanner *self)
{
    size_t escaped = self->unescaped.undecided * ESCAPE_SIZE + unescape_held(&self->unescape);
    return MIN(self->line_length, MAX(self->plain.undecided, escaped));
}

const char *scanner_take(struct scanner *self)
{
    for (size_t i = 0; self->untaken && i < PATTERNS_MAX; i++) {
        if (self->states[i] != FOUND)
            continue;
        self->states[i] = TAKEN;
        self->untaken--;
        return i < SCAN_BUILT_IN_MAX ? scan_built_in[i].name
                                     : self->custom[i - SCAN_BUILT_IN_MAX].name;
    }
    return NULL;
}

void scanner_forget(struct scanner *self)
{
    memset(self->states, 0, sizeof self->states);
    self->untaken = 0;
}

struct scanner *scanner_new(enum scan_direction direction)
{
    struct scanner *self = NEW(struct scanner);
    self->index = index_for(direction);
    return self;
}

void scanner_add(struct scanner *self, struct span name, struct span regex)
{
    struct error err = {"there are too many"};
    struct regex *compiled =
        self->custom_count < SCAN_OWN_MAX ? regex_compile(regex, false, &err) : NULL;
    if (!compiled)
        log_fatal("pattern %.*s: %s", SPAN_ARGS(name), err.text);
    *APPEND(self->custom, self->custom_count) = (struct custom_pattern){span_dup(name), compiled};
}

void scanner_free(struct scanner *self)
{
    for (size_t i = 0; i < self->custom_count; i++) {
        mem_free(self->custom[i].name);
        regex_free(self->custom[i].regex);
    }
    mem_free(self->custom);
    buf_free(&self->plain.text);
    buf_free(&self->unescaped.text);
    unescape_free(&self->unescape);
    mem_free(self);
}
