/*
 * A server can echo a secret in several *forms*: as it is, in hex, or in base64. Each form is a
 * fixed string. Percent and JSON escapes are no forms, because encoders differ in which characters
 * they escape; the search undoes them as it compares.
 *
 * A search has two steps. A gram index (gram_index.h) gives the few places in the text where a form
 * may start. At each, a walk through the sorted list of all forms finds those that do start there.
 *
 * The agent chooses much of what a server echoes, and can time the response. So no step may take
 * longer for a text that holds a small part of a secret than for any other (P1).
 */
#include "proxy/scrub/scrub_set.h"

#include <openssl/crypto.h>

#include "ipc/message.h"
#include "policy/rules/host_index.h"
#include "proxy/scrub/encoding/alphabet.h"
#include "proxy/scrub/encoding/escape.h"
#include "proxy/scrub/encoding/nested.h"
#include "proxy/scrub/gram_index.h"

/* The secret, with '+' for spaces; hex in two cases; base64 at three offsets in two alphabets. */
#define FORMS_MAX 10

/*
 * A form is indexed by its first bytes, its *window*. The window of a form that may be escaped is
 * so short that a gram of it can be unescaped in one piece. Hex needs twice as many characters.
 */
#define WINDOW_MAX GRAM_WINDOW_MAX
#define ESCAPED_WINDOW_MAX (2 * ESCAPE_PIECE - 1)

/*
 * A text that holds a gram is searched more slowly, so a gram must be too long to guess, even for
 * someone who knows the prefix of such keys. The shortest window in an index sets the size of all
 * its grams. So that a short secret does not weaken the long ones, there is an index, a *tier*, for
 * the windows from each of these lengths up to the next.
 */
static const size_t tier_bounds[] = {
    0, 16, 32, ESCAPED_WINDOW_MAX, ESCAPED_WINDOW_MAX + 1, WINDOW_MAX, WINDOW_MAX + 1,
};
#define TIER_COUNT (COUNT_OF(tier_bounds) - 1)

/*
 * Added to a form's length, for the characters that it shares at its edges, for punctuation that is
 * escaped several times, and for seeing the whole line of base64 that it starts in.
 */
#define MATCH_SLACK 128

struct form {
    struct buf text; /* as secret as the secret itself */
    const struct scrubbed_secret *secret;
    bool is_encoded; /* in hex or base64 */
    bool may_be_escaped;
    /* In base64 the character before the form, and the one after, can hold bits of the secret. */
    bool shares_first, shares_last;
    uint8_t padding; /* how many '=' may follow */
};

struct scrubbed_secret {
    uint64_t id;
    uint64_t version; /* the set's `additions` just after this one */
    struct host_index hosts;
    struct form forms[FORMS_MAX];
    size_t form_count;
    size_t longest_match;
    enum alphabet alphabet;
};

struct scrub_set {
    struct table secrets; /* by id */
    uint64_t additions;
    const struct form **sorted; /* every form of every secret, by its text */
    size_t form_count;
    struct gram_index tiers[TIER_COUNT];
    size_t forms_by_window[WINDOW_MAX + 1];
    /* Each of these covers all secrets. */
    size_t longest_match;
    enum alphabet alphabet;
};

/* Making the forms of a secret. */

static struct form *add_form(struct scrubbed_secret *secret, struct form form)
{
    form.secret = secret;
    secret->forms[secret->form_count] = form;
    return &secret->forms[secret->form_count++];
}

/* Adds the last form again, with each character of `from` replaced, if that changes it. */
static void add_variant(struct scrubbed_secret *secret, const char *from, const char *to)
{
    struct form variant = secret->forms[secret->form_count - 1];
    struct span text = buf_span(&variant.text);

    variant.text = (struct buf){0};
    for (size_t i = 0; i < text.len; i++) {
        const char *found = memchr(from, text.ptr[i], strlen(from));
        buf_add_byte(&variant.text, *(found ? to + (found - from) : text.ptr + i));
    }
    if (span_equal(buf_span(&variant.text), text))
        buf_free(&variant.text);
    else
        add_form(secret, variant);
}

/*
 * Base64 encodes groups of three bytes, so its text depends on how many other bytes, `offset`, come
 * before the secret in its first group. The form is the characters that only the secret decides.
 */
static void add_base64(struct scrubbed_secret *secret, struct span value, size_t offset)
{
    size_t total = offset + value.len;
    struct form *form = add_form(secret, (struct form){.is_encoded = true, .may_be_escaped = true});
    form->shares_first = offset > 0;
    form->shares_last = total % 3 != 0;
    form->padding = (uint8_t)((3 - total % 3) % 3);

    AUTO_BUF struct buf shifted = {0};
    buf_add(&shifted, span_head(SPAN("  "), offset));
    buf_add(&shifted, value);
    base64_encode(&form->text, buf_span(&shifted));
    buf_truncate(&form->text, total * 8 / 6);
    buf_consume(&form->text, (offset * 8 + 5) / 6);
}

static void make_forms(struct scrubbed_secret *secret, struct span value)
{
    buf_add(&add_form(secret, (struct form){.may_be_escaped = true})->text, value);
    add_variant(secret, " ", "+");
    hex_encode(&add_form(secret, (struct form){.is_encoded = true})->text, value);
    add_variant(secret, "abcdef", "ABCDEF");
    for (size_t offset = 0; offset < 3; offset++) {
        add_base64(secret, value, offset);
        add_variant(secret, "+/", "-_");
    }

    bool is_key = alphabet_trailing_run(ALPHABET_KEYS, value) == value.len;
    secret->alphabet = is_key ? ALPHABET_KEYS : ALPHABET_TEXT;
    for (const struct form *form = secret->forms; form < secret->forms + secret->form_count;
         form++) {
        size_t longest = buf_len(&form->text) * (form->may_be_escaped ? ESCAPE_GROWTH : 1);
        secret->longest_match = MAX(secret->longest_match, longest + MATCH_SLACK);
    }
}

/* Keeping the sorted list and the tiers up to date. */

/* The first place in the list whose form does not sort before `text`. */
static size_t sorted_place(const struct scrub_set *set, struct span text)
{
    size_t low = 0;
    for (size_t high = set->form_count; low < high;) {
        size_t middle = low + (high - low) / 2;
        struct span other = buf_span(&set->sorted[middle]->text);
        int order = memcmp(other.ptr, text.ptr, MIN(other.len, text.len));
        if (order ? order < 0 : other.len < text.len)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static size_t window_of(const struct form *form)
{
    return MIN(buf_len(&form->text), form->may_be_escaped ? ESCAPED_WINDOW_MAX : WINDOW_MAX);
}

static void insert_form(struct scrub_set *set, const struct form *form)
{
    size_t place = sorted_place(set, buf_span(&form->text));
    size_t after = set->form_count - place;
    *APPEND(set->sorted, set->form_count) = NULL;
    memmove(set->sorted + place + 1, set->sorted + place, after * sizeof(struct form *));
    set->sorted[place] = form;
    set->forms_by_window[window_of(form)]++;
}

static void remove_form(struct scrub_set *set, const struct form *form)
{
    size_t place = sorted_place(set, buf_span(&form->text));
    while (set->sorted[place] != form) /* two secrets can have the same value */
        place++;
    size_t after = --set->form_count - place;
    memmove(set->sorted + place, set->sorted + place + 1, after * sizeof(struct form *));
    set->forms_by_window[window_of(form)]--;
}

static bool is_in_tier(const struct form *form, size_t tier)
{
    return window_of(form) >= tier_bounds[tier] && window_of(form) < tier_bounds[tier + 1];
}

/* Rebuilds a tier from the sorted list if its window or size is wrong. True if it did. */
static bool rebuild_if_unfit(struct scrub_set *set, size_t tier)
{
    struct gram_index *index = &set->tiers[tier];
    size_t shortest = 0, count = 0;
    for (size_t window = tier_bounds[tier + 1]; window-- > tier_bounds[tier];) {
        shortest = set->forms_by_window[window] ? window : shortest;
        count += set->forms_by_window[window];
    }
    if (index->window == shortest && count <= index->capacity && count >= index->capacity / 4)
        return false;

    gram_index_free(index);
    if (count)
        gram_index_init(index, shortest, count + count / 2 + FORMS_MAX / 4);
    for (size_t i = 0; count && i < set->form_count; i++) {
        if (is_in_tier(set->sorted[i], tier))
            gram_index_add(index, buf_span(&set->sorted[i]->text));
    }
    return true;
}

/* `secret` has just entered or left the sorted list, and `change` does the same to a tier. */
static void update_tiers(struct scrub_set *set, const struct scrubbed_secret *secret,
                         void (*change)(struct gram_index *, struct span))
{
    for (size_t tier = 0; tier < TIER_COUNT; tier++) {
        if (rebuild_if_unfit(set, tier))
            continue;
        for (size_t i = 0; i < secret->form_count; i++) {
            if (is_in_tier(&secret->forms[i], tier))
                change(&set->tiers[tier], buf_span(&secret->forms[i].text));
        }
    }
}

static void widen_for(struct scrub_set *set, const struct scrubbed_secret *secret)
{
    set->longest_match = MAX(set->longest_match, secret->longest_match);
    if (secret->alphabet == ALPHABET_TEXT)
        set->alphabet = ALPHABET_TEXT;
}

/* Adding and removing secrets. */

struct scrub_set *scrub_set_new(void)
{
    struct scrub_set *set = NEW(struct scrub_set);
    set->alphabet = ALPHABET_KEYS;
    return set;
}

static void free_secret(void *value)
{
    struct scrubbed_secret *secret = value;
    for (size_t i = 0; i < secret->form_count; i++)
        buf_free(&secret->forms[i].text);
    host_index_free(&secret->hosts);
    mem_free(secret);
}

void scrub_set_free(struct scrub_set *set)
{
    table_free(&set->secrets, free_secret);
    for (size_t tier = 0; tier < TIER_COUNT; tier++)
        gram_index_free(&set->tiers[tier]);
    mem_free(set->sorted);
    mem_free(set);
}

void scrub_set_remove(struct scrub_set *set, uint64_t id)
{
    struct scrubbed_secret *secret = table_remove(&set->secrets, TABLE_KEY(id));
    if (!secret)
        return;
    for (size_t i = 0; i < secret->form_count; i++)
        remove_form(set, &secret->forms[i]);
    update_tiers(set, secret, gram_index_remove);
    free_secret(secret);

    set->longest_match = 0;
    set->alphabet = ALPHABET_KEYS;
    struct table_cursor cursor = {0};
    for (const struct scrubbed_secret *other; (other = table_next(&set->secrets, &cursor));)
        widen_for(set, other);
}

static bool parse_hosts(struct scrubbed_secret *secret, struct span hosts, struct error *err)
{
    while (hosts.len) {
        struct span text = span_take_until(&hosts, ' ');
        struct host_pattern pattern;
        uint16_t port;
        if (text.len == 0)
            continue;
        TRY(host_pattern_parse(&pattern, &port, text, err));
        host_index_add(&secret->hosts, &pattern, secret);
    }
    return true;
}

bool scrub_set_add(struct scrub_set *set, uint64_t id, const struct secret *secret,
                   struct span hosts, struct error *err)
{
    if (secret_length(secret) < SECRET_LENGTH_MIN)
        return FAIL(err, "a secret is too short to scrub");
    struct scrubbed_secret *added = NEW(struct scrubbed_secret);
    if (!parse_hosts(added, hosts, err)) {
        free_secret(added);
        return FAIL_WITHIN(err, "the hosts of a secret cannot be read");
    }
    scrub_set_remove(set, id);
    added->id = id;
    added->version = ++set->additions;
    make_forms(added, secret_reveal(secret));

    for (size_t i = 0; i < added->form_count; i++)
        insert_form(set, &added->forms[i]);
    table_put(&set->secrets, TABLE_KEY(id), added);
    update_tiers(set, added, gram_index_add);
    widen_for(set, added);
    return true;
}

static bool has_host(const struct scrubbed_secret *secret, const struct host *host)
{
    struct host_cursor cursor = host_cursor_at(host);
    return host_index_next(&secret->hosts, &cursor) != NULL;
}

static bool is_in_scope(const struct scrubbed_secret *secret, struct scrub_scope scope)
{
    return !scope.host || has_host(secret, scope.host) ||
           (scope.via && has_host(secret, scope.via));
}

bool scrub_set_has_host(const struct scrub_set *set, uint64_t id, const struct host *host)
{
    const struct scrubbed_secret *secret = table_get(&set->secrets, TABLE_KEY(id));
    return secret && has_host(secret, host);
}

uint64_t scrub_set_version(struct scrub_scope scope)
{
    uint64_t version = 0;
    struct table_cursor cursor = {0};
    for (const struct scrubbed_secret *secret;
         (secret = table_next(&scope.set->secrets, &cursor));) {
        if (secret->version > version && is_in_scope(secret, scope))
            version = secret->version;
    }
    return version;
}

uint64_t scrub_set_additions(const struct scrub_set *set)
{
    return set->additions;
}

size_t scrub_set_longest_match(const struct scrub_set *set)
{
    return set->longest_match;
}

/* Comparing one place in a text with the forms. */

struct scrub_search {
    struct scrub_scope scope;
    struct span text;
    size_t last_start;
    struct scrub_matches *found;
    size_t start; /* the place that is being compared, or was compared last */
    size_t starts_compared;
};

/*
 * The length of `form` at the start of `text`, or 0. `escape` is '%' or '\\' to undo escapes of
 * that kind, or '\0' for none. P1: its time tells only how many whole pieces of 32 bytes agree.
 */
static size_t match_form(const struct form *form, struct span text, char escape)
{
    struct span rest = text;
    char piece[ESCAPE_PIECE_ROOM];
    bool is_same = true;
    for (struct span wanted = buf_span(&form->text); is_same && wanted.len;) {
        size_t least = MIN(wanted.len, ESCAPE_PIECE);
        size_t len = escape_take_piece(&rest, escape, piece, least);
        is_same = len >= least && len <= wanted.len &&
                  CRYPTO_memcmp(piece, span_take(&wanted, len).ptr, len) == 0;
    }
    explicit_bzero(piece, sizeof piece);
    return is_same ? text.len - rest.len : 0;
}

static bool is_base64_char(char c)
{
    return ascii_is_alnum(c) || c == '+' || c == '/' || c == '-' || c == '_';
}

/* P1: the match takes in the base64 characters at its edges that hold some bits of the secret. */
static void add_match(const struct scrub_search *search, const struct form *form, size_t length)
{
    size_t start = search->start;
    struct span rest = span_skip(search->text, start + length);
    if (!is_in_scope(form->secret, search->scope))
        return;
    if (form->shares_first && start > 0 && is_base64_char(search->text.ptr[start - 1]))
        start--;
    if (form->shares_last && escape_take_if(&rest, is_base64_char)) {
        for (unsigned left = form->padding; left && escape_take_if(&rest, base64_is_padding);)
            left--;
    }
    *APPEND(search->found->items, search->found->count) = (struct scrub_match){
        start, search->text.len - rest.len, form->secret->id, form->is_encoded};
}

/* This alone decides what matches. The index and the walk only rule forms out. */
static void compare_form(const struct scrub_search *search, const struct form *form)
{
    struct span text = span_skip(search->text, search->start);
    size_t plain_length = buf_len(&form->text);
    if (match_form(form, text, '\0'))
        add_match(search, form, plain_length);
    for (const char *escape = "%\\"; form->may_be_escaped && *escape; escape++) {
        size_t length = match_form(form, text, *escape);
        if (length > plain_length)
            add_match(search, form, length);
    }
}

/*
 * Thousands of keys of one service can begin alike. So the text is read byte by byte, narrowing a
 * range of the sorted list, until so few forms are left that each can be compared.
 */
#define FEW_FORMS 3

struct form_walk {
    const struct scrub_search *search;
    const struct form *const *first, *const *end; /* these begin with the bytes read so far */
    size_t depth;                                 /* how many bytes that is */
    struct span rest;
};

static bool has_many_forms(const struct form_walk *walk)
{
    return walk->end - walk->first > FEW_FORMS;
}

static int byte_at(const struct form *form, size_t depth)
{
    return (unsigned char)buf_span(&form->text).ptr[depth];
}

/* The first form of the walk whose next byte is `byte` or above. */
static const struct form *const *first_from(const struct form_walk *walk, int byte)
{
    const struct form *const *low = walk->first;
    for (const struct form *const *high = walk->end; low < high;) {
        const struct form *const *middle = low + (high - low) / 2;
        if (byte_at(*middle, walk->depth) < byte)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Keeps the forms that go on with `byte`, and compares those that end with it. */
static void walk_byte(struct form_walk *walk, unsigned char byte)
{
    if (walk->first == walk->end)
        return;
    if (byte_at(walk->first[0], walk->depth) != byte ||
        byte_at(walk->end[-1], walk->depth) != byte) {
        walk->first = first_from(walk, byte);
        walk->end = first_from(walk, byte + 1);
    }
    walk->depth++;
    while (walk->first < walk->end && buf_len(&walk->first[0]->text) == walk->depth)
        compare_form(walk->search, *walk->first++);
}

/* Walks on, undoing escapes of one kind as match_form does, and compares the forms that remain. */
static void finish_walk(struct form_walk walk, char escape)
{
    while (has_many_forms(&walk)) {
        struct escape next = escape_take(&walk.rest, escape);
        if (next.count == 0)
            return;
        for (; next.count; next.count--, next.bytes >>= 8)
            walk_byte(&walk, (unsigned char)next.bytes);
    }
    while (walk.first < walk.end)
        compare_form(walk.search, *walk.first++);
}

/* Adds each form that starts at `start`, plain or under one layer of escapes. */
static void compare_at(void *context, size_t start)
{
    struct scrub_search *search = context;
    const struct scrub_set *set = search->scope.set;
    /* Each escape in a form can lead to the same start again. */
    if (start > search->last_start || start == search->start)
        return;
    search->start = start;
    search->starts_compared++;

    struct form_walk walk = {search, set->sorted, set->sorted + set->form_count,
                             .rest = span_skip(search->text, start)};
    /* The three ways to read a text agree up to its first escape. */
    while (has_many_forms(&walk) && walk.rest.len && *walk.rest.ptr != '%' &&
           *walk.rest.ptr != '\\')
        walk_byte(&walk, (unsigned char)*span_take(&walk.rest, 1).ptr);
    finish_walk(walk, '\0');
    if (has_many_forms(&walk)) {
        finish_walk(walk, '%');
        finish_walk(walk, '\\');
    }
}

/* Finding the places to compare. */

/* Finds the forms whose window stands in the text as it is. Returns the shortest window, or 0. */
static size_t find_plain(struct scrub_search *search)
{
    size_t shortest = 0;
    for (size_t tier = 0; tier < TIER_COUNT; tier++) {
        const struct gram_index *index = &search->scope.set->tiers[tier];
        if (!index->window || search->text.len < index->window)
            continue;
        shortest = shortest ?: index->window;
        gram_index_find(index, span_head(search->text, search->last_start + index->window),
                        compare_at, search);
    }
    return shortest;
}

/*
 * Finds the forms whose window has its first escape at `at`. A gram is over half a window, so one
 * gram of that window starts or ends with the escaped byte. The bytes before it are plain, and
 * those after it are unescaped here.
 */
static void find_around_escape(struct scrub_search *search, size_t at)
{
    struct span rest = span_skip(search->text, at);
    struct span before = span_skip(span_head(search->text, at), at - MIN(at, ESCAPE_PIECE));
    char room[ESCAPE_PIECE + ESCAPE_PIECE_ROOM];
    char *piece = mempcpy(room, before.ptr, before.len);
    size_t len = escape_take_piece(&rest, rest.ptr[0], piece, ESCAPE_PIECE);

    for (size_t tier = 0; tier_bounds[tier] <= ESCAPED_WINDOW_MAX; tier++) {
        const struct gram_index *index = &search->scope.set->tiers[tier];
        size_t behind = index->gram_size - 1;
        if (index->window && len >= index->gram_size)
            gram_index_look_up(index, piece, at, compare_at, search);
        if (index->window && at >= behind)
            gram_index_look_up(index, piece - behind, at - behind, compare_at, search);
    }
    explicit_bzero(room, sizeof room);
}

static void find_escaped(struct scrub_search *search, size_t start, size_t end)
{
    struct span text = span_head(search->text, MIN(end, search->last_start + ESCAPED_WINDOW_MAX));
    for (const char *kind = "%\\"; *kind; kind++) {
        for (size_t at = start; (at += span_find(span_skip(text, at), *kind)) < text.len; at++) {
            struct escape escape = escape_read(span_skip(search->text, at));
            if (escape.count && alphabet_has(search->scope.set->alphabet, (char)escape.bytes))
                find_around_escape(search, at);
        }
    }
}

static void find_in_decoded(void *context, struct span text, struct scrub_matches *found)
{
    struct scrub_search *outer = context;
    struct scrub_search search = {outer->scope, text, text.len, found, SIZE_MAX};
    find_plain(&search);
    outer->starts_compared += search.starts_compared;
}

static void find_nested(struct scrub_search *search, size_t start, size_t end)
{
    struct scrub_matches *found = search->found;
    size_t kept = found->count;

    nested_find(span_skip(span_head(search->text, end), start), find_in_decoded, search, found);
    for (size_t i = kept; i < found->count; i++) {
        found->items[i].start += start;
        found->items[i].end += start;
        if (found->items[i].start <= search->last_start)
            found->items[kept++] = found->items[i];
    }
    found->count = kept;
}

size_t scrub_set_find(struct scrub_scope scope, struct span text, size_t last_start,
                      struct scrub_matches *found)
{
    struct scrub_search search = {scope, text, last_start, found, SIZE_MAX};
    size_t shortest = find_plain(&search);

    /* Escapes and line breaks are in the alphabet, so a form that has any lies within one run. */
    struct span rest = span_head(text, last_start + scope.set->longest_match);
    if (!shortest || !nested_has_layer(rest))
        return search.starts_compared;
    for (struct span run; (run = alphabet_take_run(scope.set->alphabet, &rest, shortest)).len;) {
        size_t start = (size_t)(run.ptr - text.ptr);
        if (start > last_start || !nested_has_layer(run))
            continue;
        find_escaped(&search, start, start + run.len);
        find_nested(&search, start, start + run.len);
    }
    return search.starts_compared;
}

/* Deciding how much of a stream must wait. */

/* Encoders break base64 into lines of 60 (Ruby, GitHub), 64 (PEM), 70 (OpenSSH) or 76 (MIME). */
#define WRAP_MIN 60
#define WRAP_MAX 80
/* A run that is longer than any match is released in pieces of at least this fraction of one. */
#define RELEASE_STEPS 8

/* Whether a form may go on after the line break that follows `text`. Digests in logs are hex. */
static bool ends_in_wrapped_base64(struct span text)
{
    size_t width = 0;
    while (width <= WRAP_MAX && width < text.len && is_base64_char(text.ptr[text.len - 1 - width]))
        width++;
    return width >= WRAP_MIN && width <= WRAP_MAX &&
           !span_all(span_skip(text, text.len - width), hex_is_digit);
}

/* P1: the last run of the alphabet waits, with any full lines of base64 before it. */
size_t scrub_set_holdback(const struct scrub_set *set, struct span text)
{
    const struct span tail = span_skip(text, text.len - MIN(text.len, set->longest_match));
    struct span before = tail;
    size_t run_start;
    do {
        run_start = before.len -= alphabet_trailing_run(set->alphabet, before);
        span_drop_suffix(&before, SPAN("\n"));
        span_drop_suffix(&before, SPAN("\r"));
    } while (before.len < run_start && ends_in_wrapped_base64(before));

    /*
     * In the middle of an endless run, each release searches all that is held, however little
     * leaves. So nothing leaves until the search is worth its cost.
     */
    size_t held = tail.len - run_start;
    bool is_in_long_run = tail.len < text.len && span_all(before, is_base64_char);
    return is_in_long_run && text.len - held < set->longest_match / RELEASE_STEPS ? text.len : held;
}
