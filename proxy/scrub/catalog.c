#include "proxy/scrub/catalog.h"

#include "proxy/scrub/escape.h"

/* So few forms are compared one by one. */
#define FEW 3

/* The forms from `first` to before `end` begin with the `depth` bytes that have been read. */
struct walk {
    const struct form *const *first, *const *end;
    size_t depth;
    struct span rest;

    struct span text;
    size_t start;
    struct ranges *found;
};

/* A form comes before the longer ones that begin with it. */
static bool comes_before(struct span a, struct span b)
{
    int order = memcmp(a.ptr, b.ptr, MIN(a.len, b.len));
    return order ? order < 0 : a.len < b.len;
}

static size_t place_of(const struct catalog *catalog, const struct form *form)
{
    size_t low = 0;
    for (size_t high = catalog->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (comes_before(buf_span(&catalog->forms[middle]->text), buf_span(&form->text)))
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void catalog_add(struct catalog *catalog, const struct form *form)
{
    size_t place = place_of(catalog, form);
    size_t after = catalog->count - place;
    *APPEND(catalog->forms, catalog->count) = NULL;
    memmove(catalog->forms + place + 1, catalog->forms + place, after * sizeof(struct form *));
    catalog->forms[place] = form;
}

void catalog_remove(struct catalog *catalog, const struct form *form)
{
    size_t place = place_of(catalog, form);
    while (catalog->forms[place] != form)
        place++;
    size_t after = --catalog->count - place;
    memmove(catalog->forms + place, catalog->forms + place + 1, after * sizeof(struct form *));
}

static void add_match(const struct walk *walk, const struct form *form, size_t length)
{
    size_t start = walk->start;
    size_t end = start + length + form_tail(form, span_skip(walk->text, start + length));
    if (form->shares_first && start > 0 && form_is_base64_char(walk->text.ptr[start - 1]))
        start--;
    *APPEND(walk->found->items, walk->found->count) =
        (struct range){start, end, form->secret, form->is_encoded};
}

/* This alone decides what matches; the walk only rules forms out. */
static void compare(const struct walk *walk, const struct form *form)
{
    struct span text = span_skip(walk->text, walk->start);
    size_t plain = buf_len(&form->text);
    if (form_match_escaped(form, text, '\0'))
        add_match(walk, form, plain);
    for (const char *escape = "%\\"; form->may_be_escaped && *escape; escape++) {
        size_t length = form_match_escaped(form, text, *escape);
        if (length > plain)
            add_match(walk, form, length);
    }
}

static int byte_at(const struct form *form, size_t depth)
{
    return (unsigned char)buf_span(&form->text).ptr[depth];
}

/* The first form of the walk whose next byte is `byte` or above. */
static const struct form *const *first_from(const struct walk *walk, int byte)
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
static void step(struct walk *walk, unsigned char byte)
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
        compare(walk, *walk->first++);
}

static bool has_many(const struct walk *walk)
{
    return walk->end - walk->first > FEW;
}

/* Walks on, undoing escapes of one kind. */
static void finish(struct walk walk, char kind)
{
    while (has_many(&walk)) {
        struct escape next = escape_take(&walk.rest, kind);
        if (next.count == 0)
            return;
        for (; next.count; next.count--, next.bytes >>= 8)
            step(&walk, (unsigned char)next.bytes);
    }
    while (walk.first < walk.end)
        compare(&walk, *walk.first++);
}

void catalog_match(const struct catalog *catalog, struct span text, size_t start,
                   struct ranges *found)
{
    struct walk walk = {
        .first = catalog->forms,
        .end = catalog->forms + catalog->count,
        .rest = span_skip(text, start),
        .text = text,
        .start = start,
        .found = found,
    };
    /* The three ways to read a text agree up to its first escape. */
    while (has_many(&walk) && walk.rest.len && walk.rest.ptr[0] != '%' && walk.rest.ptr[0] != '\\')
        step(&walk, (unsigned char)*span_take(&walk.rest, 1).ptr);
    finish(walk, '\0'); /* no form holds this, so the text is read as it is */
    if (has_many(&walk)) {
        finish(walk, '%');
        finish(walk, '\\');
    }
}
