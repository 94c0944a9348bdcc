#include "cli/workspace/diff.h"

#include "common/table.h"
#include "common/text.h"

#define CONTEXT ((size_t)3)
/* Past this many edits of lines that both texts have, the rest is shown as replaced whole. */
#define EDITS_MAX 2000

struct diff_line {
    struct span text;  /* with its newline, if it has one */
    const void *class; /* equal for equal lines; NULL if only one text has the line */
    bool is_kept;
};

struct diff_lines {
    struct diff_line *items;
    size_t count;
};

static struct diff_lines split(struct span text)
{
    struct diff_lines lines = {0};
    while (text.len)
        APPEND(lines.items, lines.count)->text = span_take(&text, span_find(text, '\n') + 1);
    return lines;
}

static void classify(struct diff_lines *before, struct diff_lines *after)
{
    struct table first = {0};
    for (size_t i = before->count; i-- > 0;)
        table_put(&first, before->items[i].text, &before->items[i]);
    for (size_t i = 0; i < after->count; i++) {
        struct diff_line *equal = table_get(&first, after->items[i].text);
        after->items[i].class = equal;
        if (equal)
            equal->class = equal;
    }
    for (size_t i = 0; i < before->count; i++)
        before->items[i].class =
            ((struct diff_line *)table_get(&first, before->items[i].text))->class;
    table_free(&first, NULL);
}

/* The lines that both texts have. Leaving out the others makes most rewrites cheap. */
static struct diff_line **shared_lines(const struct diff_lines *lines, long *count)
{
    struct diff_line **some = mem_array(lines->count + 1, sizeof(struct diff_line *));
    for (size_t i = 0; i < lines->count; i++) {
        if (lines->items[i].class)
            some[(*count)++] = &lines->items[i];
    }
    return some;
}

/* How far into `before` the best path with `edits` edits gets on a diagonal. */
static long *reach(long *trace, long edits, long diagonal)
{
    return &trace[edits * (edits + 1) / 2 + (diagonal + edits) / 2];
}

static bool is_insertion(long *trace, long edits, long diagonal)
{
    return diagonal == -edits || (diagonal != edits && *reach(trace, edits - 1, diagonal - 1) <
                                                           *reach(trace, edits - 1, diagonal + 1));
}

/* Where that path is just after its last edit. */
static long after_edit(long *trace, long edits, long diagonal)
{
    if (edits == 0)
        return 0;
    return is_insertion(trace, edits, diagonal) ? *reach(trace, edits - 1, diagonal + 1)
                                                : *reach(trace, edits - 1, diagonal - 1) + 1;
}

/* Marks a longest common subsequence, by Myers's greedy O(ND) algorithm. */
static void mark_kept(struct diff_line **a, long n, struct diff_line **b, long m)
{
    long most = MIN(n + m, EDITS_MAX);
    AUTO_FREE long *trace = mem_array((size_t)((most + 1) * (most + 2) / 2), sizeof trace[0]);
    long edits = 0;
    long diagonal = 0;
    long furthest = -1;

    for (long d = 0; d <= most && furthest < n + m; d++) {
        for (long k = -d; k <= d; k += 2) {
            long x = after_edit(trace, d, k);
            while (x < n && x - k < m && a[x]->class == b[x - k]->class)
                x++;
            *reach(trace, d, k) = x;
            if (x <= n && x - k <= m && 2 * x - k > furthest) {
                furthest = 2 * x - k;
                edits = d;
                diagonal = k;
            }
        }
    }
    for (; edits >= 0; edits--) {
        for (long x = after_edit(trace, edits, diagonal); x < *reach(trace, edits, diagonal); x++)
            a[x]->is_kept = b[x - diagonal]->is_kept = true;
        if (edits > 0)
            diagonal += is_insertion(trace, edits, diagonal) ? 1 : -1;
    }
}

static void print_line(FILE *out, char sign, struct span text)
{
    AUTO_BUF struct buf line = {0};
    size_t ending = span_ends_with(text, SPAN("\r\n")) ? 2 : span_ends_with(text, SPAN("\n"));

    buf_add_byte(&line, sign);
    for (struct span rest = span_head(text, text.len - ending); rest.len;) {
        text_add_escaped(&line, span_take(&rest, span_find(rest, '\t')));
        buf_add(&line, span_take(&rest, 1));
    }
    buf_add(&line,
            ending ? span_skip(text, text.len - ending) : SPAN("\n\\ No newline at end of file\n"));
    fputs(buf_text(&line), out);
}

static bool is_changed(const struct diff_lines *lines, size_t index)
{
    return index < lines->count && !lines->items[index].is_kept;
}

/* Prints the hunk whose first change is at these lines, and moves them to its end. */
static void print_hunk(FILE *out, const struct diff_lines *a, size_t *i, const struct diff_lines *b,
                       size_t *j)
{
    size_t lead = MIN(CONTEXT, MIN(*i, *j));
    size_t x = *i - lead;
    size_t y = *j - lead;
    size_t kept = 0;

    while (kept <= 2 * CONTEXT && (*i < a->count || *j < b->count)) {
        bool is_removed = is_changed(a, *i);
        bool is_added = is_changed(b, *j);
        kept = is_removed || is_added ? 0 : kept + 1;
        *i += is_removed || !is_added;
        *j += !is_removed;
    }
    *i -= kept - MIN(kept, CONTEXT);
    *j -= kept - MIN(kept, CONTEXT);

    fprintf(out, "@@ -%zu,%zu +%zu,%zu @@\n", x + (*i > x), *i - x, y + (*j > y), *j - y);
    while (x < *i || y < *j) {
        if (x < *i && is_changed(a, x)) {
            print_line(out, '-', a->items[x++].text);
        } else if (is_changed(b, y)) {
            print_line(out, '+', b->items[y++].text);
        } else {
            print_line(out, ' ', a->items[x++].text);
            y++;
        }
    }
}

struct diff_counts diff_texts(struct span before, struct span after, FILE *out)
{
    struct diff_lines a = split(before);
    struct diff_lines b = split(after);
    struct diff_counts counts = {0};
    long n = 0;
    long m = 0;

    classify(&a, &b);
    AUTO_FREE struct diff_line **old = shared_lines(&a, &n);
    AUTO_FREE struct diff_line **new = shared_lines(&b, &m);
    for (; n && m && old[n - 1]->class == new[m - 1]->class; n--, m--)
        old[n - 1]->is_kept = new[m - 1]->is_kept = true;
    if (n && m)
        mark_kept(old, n, new, m);

    for (size_t i = 0; i < a.count; i++)
        counts.removed += is_changed(&a, i);
    counts.added = b.count + counts.removed - a.count;
    for (size_t i = 0, j = 0; out && (i < a.count || j < b.count);) {
        if (is_changed(&a, i) || is_changed(&b, j)) {
            print_hunk(out, &a, &i, &b, &j);
        } else {
            i++;
            j++;
        }
    }
    mem_free(a.items);
    mem_free(b.items);
    return counts;
}
