#include "proxy/scrub/scrub_set.h"

#include "policy/rules/host_index.h"
#include "proxy/scrub/alphabet.h"
#include "proxy/scrub/catalog.h"
#include "proxy/scrub/escape.h"
#include "proxy/scrub/grams.h"
#include "proxy/scrub/nested.h"

/*
 * An index of how forms begin gives the few places where one may start, and the catalog says
 * whether one does. A beginning with escapes in it is looked up from its first escape.
 *
 * A text that holds a gram of a form is searched more slowly, so a gram must be too long to guess,
 * even for one who knows how such secrets begin. The shortest form in an index sets the size of its
 * grams, so there is an index, a tier, for each class of lengths.
 */
#define WINDOW_MAX GRAMS_WINDOW_MAX
/* Of a form that may be escaped: a gram of it is one piece. Hex, the others, needs twice that. */
#define ESCAPED_WINDOW_MAX (2 * ESCAPE_PIECE - 1)

/* Each tier has the windows from one of these to before the next. */
static const size_t bounds[] = {
    0, 16, 32, ESCAPED_WINDOW_MAX, ESCAPED_WINDOW_MAX + 1, WINDOW_MAX, WINDOW_MAX + 1,
};
#define TIERS (COUNT_OF(bounds) - 1)

/* Encoders break base64 into lines of 60 (Ruby, GitHub), 64 (PEM), 70 (OpenSSH) or 76 (MIME). */
#define WRAP_MIN 60
#define WRAP_MAX 80

/*
 * Room in a form's length for the characters that it takes in at its edges, for punctuation that is
 * escaped several times, and for seeing the whole of a line of base64 that it starts in.
 */
#define EDGE_ROOM 128

/* A run that is longer than any form leaves in pieces of at least this fraction of the longest. */
#define RELEASE_STEPS 8

struct secret {
    struct form forms[FORMS_MAX];
    size_t form_count;
    size_t longest; /* of its forms, allowing for escapes and edges */
    enum alphabet alphabet;
    struct host_index hosts;
    uint64_t version; /* what `additions` came to when it was added */
};

static struct table secrets;
static uint64_t additions;
static struct catalog catalog;
static struct grams tiers[TIERS];
static size_t forms_by_window[WINDOW_MAX + 1];
static size_t longest;
static enum alphabet alphabet;

static size_t window_of(const struct form *form)
{
    return MIN(buf_len(&form->text), form->may_be_escaped ? ESCAPED_WINDOW_MAX : WINDOW_MAX);
}

static bool belongs(const struct form *form, size_t tier)
{
    return window_of(form) >= bounds[tier] && window_of(form) < bounds[tier + 1];
}

/* Builds a tier anew, and says so, unless it suits the forms that belong to it. */
static bool refit(size_t tier)
{
    struct grams *grams = &tiers[tier];
    size_t window = 0, count = 0;
    for (size_t i = bounds[tier + 1]; i-- > bounds[tier];) {
        window = forms_by_window[i] ? i : window;
        count += forms_by_window[i];
    }
    if (grams->window == window && count <= grams->room && count >= grams->room / 4)
        return false;

    grams_free(grams);
    if (count)
        grams_init(grams, window, count + count / 2 + FORMS_MAX / 4);
    for (size_t i = 0; count && i < catalog.count; i++) {
        if (belongs(catalog.forms[i], tier))
            grams_add(grams, buf_span(&catalog.forms[i]->text));
    }
    return true;
}

/* Makes the tiers agree with the catalog, which `secret` has just entered or left. */
static void update_tiers(const struct secret *secret, void (*change)(struct grams *, struct span))
{
    for (size_t tier = 0; tier < TIERS; tier++) {
        if (refit(tier))
            continue;
        for (size_t i = 0; i < secret->form_count; i++) {
            if (belongs(&secret->forms[i], tier))
                change(&tiers[tier], buf_span(&secret->forms[i].text));
        }
    }
}

static void allow_for(const struct secret *secret)
{
    longest = MAX(longest, secret->longest);
    if (secret->alphabet == ALPHABET_TEXT)
        alphabet = ALPHABET_TEXT;
}

void scrub_set_remove(uint64_t id)
{
    struct secret *secret = table_remove(&secrets, TABLE_KEY(id));
    if (!secret)
        return;
    for (size_t i = 0; i < secret->form_count; i++) {
        catalog_remove(&catalog, &secret->forms[i]);
        forms_by_window[window_of(&secret->forms[i])]--;
    }
    update_tiers(secret, grams_remove);
    for (size_t i = 0; i < secret->form_count; i++)
        buf_free(&secret->forms[i].text);
    host_index_free(&secret->hosts);
    mem_free(secret);

    longest = 0;
    alphabet = ALPHABET_KEYS;
    struct table_cursor cursor = {0};
    for (const struct secret *other; (other = table_next(&secrets, &cursor));)
        allow_for(other);
}

static bool read_hosts(struct secret *secret, struct span hosts)
{
    while (hosts.len) {
        struct span text = span_take_until(&hosts, ' ');
        struct host_pattern pattern;
        struct error err;
        uint16_t port;
        if (text.len == 0)
            continue;
        REQUIRE(host_pattern_parse(&pattern, &port, text, &err));
        host_index_add(&secret->hosts, &pattern, secret);
    }
    return true;
}

bool scrub_set_add(uint64_t id, struct span value, struct span hosts)
{
    struct secret *secret = NEW(struct secret);
    if (!read_hosts(secret, hosts)) {
        host_index_free(&secret->hosts);
        mem_free(secret);
        return false;
    }
    scrub_set_remove(id);
    secret->version = ++additions;
    secret->form_count = forms_make(secret->forms, value);
    bool is_key = alphabet_trailing_run(ALPHABET_KEYS, value) == value.len;
    secret->alphabet = is_key ? ALPHABET_KEYS : ALPHABET_TEXT;
    for (size_t i = 0; i < secret->form_count; i++) {
        struct form *form = &secret->forms[i];
        form->secret = id;
        size_t growth = form->may_be_escaped ? ESCAPE_GROWTH : 1;
        secret->longest = MAX(secret->longest, buf_len(&form->text) * growth + EDGE_ROOM);
        catalog_add(&catalog, form);
        forms_by_window[window_of(form)]++;
    }
    table_put(&secrets, TABLE_KEY(id), secret);
    update_tiers(secret, grams_add);
    allow_for(secret);
    return true;
}

static bool has_host(const struct secret *secret, const struct host *host)
{
    struct host_cursor cursor = host_cursor_at(host);
    return host_index_next(&secret->hosts, &cursor) != NULL;
}

bool scrub_set_has_host(uint64_t id, const struct host *host)
{
    const struct secret *secret = table_get(&secrets, TABLE_KEY(id));
    return secret && has_host(secret, host);
}

static bool may_come_from(const struct secret *secret, struct sender sender)
{
    return !sender.host || has_host(secret, sender.host) ||
           (sender.via && has_host(secret, sender.via));
}

uint64_t scrub_set_version(struct sender sender)
{
    uint64_t version = 0;
    struct table_cursor cursor = {0};
    for (const struct secret *secret; (secret = table_next(&secrets, &cursor));) {
        if (secret->version > version && may_come_from(secret, sender))
            version = secret->version;
    }
    return version;
}

uint64_t scrub_set_additions(void)
{
    return additions;
}

struct search {
    struct sender sender;
    struct span text;
    size_t last_start;
    size_t tried; /* the latest start, which each of a form's escapes may give again */
    struct ranges *found;
    size_t tries;
};

static void try_start(void *context, size_t start)
{
    struct search *search = context;
    if (start > search->last_start || start == search->tried)
        return;
    search->tried = start;
    search->tries++;

    struct ranges *found = search->found;
    size_t kept = found->count;
    catalog_match(&catalog, search->text, start, found);
    for (size_t i = kept; i < found->count; i++) {
        if (may_come_from(table_get(&secrets, TABLE_KEY(found->items[i].secret)), search->sender))
            found->items[kept++] = found->items[i];
    }
    found->count = kept;
}

/* If this is the first escape in a window, a gram of that window starts or ends with it. */
static void try_escape(void *context, size_t at)
{
    struct search *search = context;
    struct span rest = span_skip(search->text, at);
    struct span before = span_skip(span_head(search->text, at), at - MIN(at, ESCAPE_PIECE));
    char room[ESCAPE_PIECE + ESCAPE_PIECE_ROOM];
    char *piece = mempcpy(room, before.ptr, before.len);
    size_t len = escape_take_piece(&rest, rest.ptr[0], piece, ESCAPE_PIECE);

    for (size_t t = 0; len && bounds[t] <= ESCAPED_WINDOW_MAX; t++) {
        const struct grams *grams = &tiers[t];
        size_t behind = grams->size - 1;
        if (grams->window && len >= grams->size)
            grams_look_up(grams, piece, at, try_start, search);
        if (grams->window && at >= behind)
            grams_look_up(grams, piece - behind, at - behind, try_start, search);
    }
    explicit_bzero(room, sizeof room);
}

/* Gives the window of the shortest form, or 0 if the text is too short for any. */
static size_t find_plain(struct search *search, size_t *reach)
{
    size_t shortest = 0;
    for (size_t t = 0; t < TIERS; t++) {
        const struct grams *grams = &tiers[t];
        if (!grams->window || search->text.len < grams->window)
            continue;
        shortest = shortest ?: grams->window;
        *reach = search->last_start + grams->window;
        grams_find(grams, span_head(search->text, *reach), try_start, search);
    }
    return shortest;
}

static void search_decoded(void *context, struct span text, struct ranges *found)
{
    struct search *outer = context;
    struct search search = {outer->sender, text, text.len, SIZE_MAX, found};
    size_t reach;
    find_plain(&search, &reach);
    outer->tries += search.tries;
}

static void try_run(void *context, size_t start, size_t end)
{
    struct search *search = context;
    struct ranges *found = search->found;
    size_t kept = found->count;
    if (start > search->last_start)
        return;

    nested_find(span_skip(span_head(search->text, end), start), search_decoded, search, found);
    for (size_t i = kept; i < found->count; i++) {
        found->items[i].start += start;
        found->items[i].end += start;
        if (found->items[i].start <= search->last_start)
            found->items[kept++] = found->items[i];
    }
    found->count = kept;
}

size_t scrub_set_find_up_to(struct sender sender, struct span text, size_t last_start,
                            struct ranges *found)
{
    struct search search = {sender, text, last_start, SIZE_MAX, found};
    size_t reach = 0;
    size_t shortest = find_plain(&search, &reach);
    if (shortest) {
        alphabet_find_escapes(alphabet, span_head(text, reach), try_escape, &search);
        alphabet_find_runs(alphabet, span_head(text, last_start + longest), shortest, try_run,
                           &search);
    }
    return search.tries;
}

size_t scrub_set_find(struct sender sender, struct span text, struct ranges *found)
{
    return scrub_set_find_up_to(sender, text, text.len, found);
}

size_t scrub_set_longest_form(void)
{
    return longest;
}

/* Whether a form may go on after the line break that follows `text`. Digests in logs are hex. */
static bool ends_in_wrapped_base64(struct span text)
{
    size_t width = 0;
    while (width <= WRAP_MAX && width < text.len &&
           form_is_base64_char(text.ptr[text.len - 1 - width]))
        width++;
    return width >= WRAP_MIN && width <= WRAP_MAX &&
           !span_all(span_skip(text, text.len - width), hex_is_digit);
}

size_t scrub_set_holdback(struct span text)
{
    struct span tail = span_skip(text, text.len - MIN(text.len, longest));
    for (struct span line = tail;;) {
        size_t passed = line.len -= alphabet_trailing_run(alphabet, line);
        line.len -= span_ends_with(line, SPAN("\n"));
        line.len -= span_ends_with(line, SPAN("\r"));
        if (line.len < passed && ends_in_wrapped_base64(line))
            continue;
        /* A search in the middle of a run decodes all that is held, however little leaves. */
        size_t held = tail.len - passed;
        bool is_in_run = tail.len < text.len && span_all(line, form_is_base64_char);
        return is_in_run && text.len - held < longest / RELEASE_STEPS ? text.len : held;
    }
}
