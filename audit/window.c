#include "audit/window.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/file.h"
#include "common/state.h"
#include "common/table.h"

#define READ_MIN (4 * KIB)
#define READ_MAX (64 * KIB)

/* One file, read from its end. */

struct backward_lines {
    uint64_t offset;  /* of the first byte that has been read */
    struct buf bytes; /* from there to the end of the next line to give */
    size_t read_size;
};

/* Most chains are only asked for the time of their last line, so reads start small. */
static bool read_earlier(struct backward_lines *lines, const char *path)
{
    AUTO_FD int fd = audit_file_open(path);
    AUTO_BUF struct buf later = lines->bytes;
    lines->bytes = (struct buf){0};
    lines->read_size = MIN(MAX(2 * lines->read_size, READ_MIN), READ_MAX);
    size_t size = MIN(MAX(lines->read_size, buf_len(&later)), lines->offset);

    lines->offset -= size;
    REQUIRE(fd >= 0 && pread(fd, buf_reserve(&lines->bytes, size + buf_len(&later)), size,
                             (off_t)lines->offset) == (ssize_t)size);
    buf_commit(&lines->bytes, size);
    buf_add(&lines->bytes, buf_span(&later));
    return true;
}

/*
 * Gives the last line that is left, with its newline if it has one, and does not take it. One that
 * passes CHAIN_LINE_MAX comes in pieces. It is empty at the start of the file.
 */
static bool peek_line(struct backward_lines *lines, const char *path, struct span *line)
{
    for (;;) {
        *line = buf_span(&lines->bytes);
        const char *newline = line->len ? memrchr(line->ptr, '\n', line->len - 1) : NULL;
        if (newline)
            *line = span_skip(*line, (size_t)(newline + 1 - line->ptr));
        if (newline || !lines->offset || line->len > CHAIN_LINE_MAX)
            return true;
        REQUIRE(read_earlier(lines, path));
    }
}

static void take_line(struct backward_lines *lines, struct span line)
{
    lines->bytes.end -= line.len; /* buf_truncate would wipe the line that the caller still reads */
}

static uint64_t position_of(const struct backward_lines *lines)
{
    return lines->offset + buf_len(&lines->bytes);
}

/* Forgets what has been read ahead. */
static void move_to(struct backward_lines *lines, uint64_t offset)
{
    buf_free(&lines->bytes);
    *lines = (struct backward_lines){offset};
}

/* Moves to the end of the last whole line: the writer may be in the middle of another. */
static bool drop_partial_line(struct backward_lines *lines, const char *path)
{
    struct span line;
    REQUIRE(peek_line(lines, path, &line));
    if (!span_ends_with(line, SPAN("\n")))
        take_line(lines, line);
    return true;
}

bool audit_last_line(const char *path, struct buf *out)
{
    struct stat status;
    REQUIRE(stat(path, &status) == 0);
    struct backward_lines lines = {(uint64_t)status.st_size};
    struct span line;
    bool is_read = drop_partial_line(&lines, path) && peek_line(&lines, path, &line) &&
                   span_drop_suffix(&line, SPAN("\n"));
    if (is_read)
        buf_add(out, line);
    buf_free(&lines.bytes);
    return is_read;
}

bool audit_chain_is_live(const char *state, const char *name)
{
    AUTO_FREE char *seals = state_path(state, CHAIN_SEALS), *path = chain_seal_path(seals, name);
    AUTO_FD int fd = audit_file_open(path);
    return fd >= 0 && chain_seal_is_held(fd);
}

/* The chains. */

struct window_chain {
    struct audit_source source;
    const struct audit_chain *listed; /* in the latest listing, or NULL */

    const struct audit_chain *at_open;
    size_t older_file; /* an index in `at_open` */
    struct backward_lines older;
    int64_t older_time; /* no line that is left is newer */

    uint64_t newer_file;
    struct audit_lines newer;
    bool is_ending; /* its writer had gone at the latest scan */
};

struct audit_window {
    char *state, *logs, *instance;
    struct audit_listing at_open, latest;
    struct table chains; /* by name */
    struct audit_gaps gaps;

    struct window_chain **unread; /* those with older lines, by rising `older_time` */
    size_t unread_count;
    struct window_chain **followed;
    size_t followed_count, turn;
};

static struct window_chain *add_chain(struct audit_window *window, const struct audit_chain *listed)
{
    struct window_chain *chain = NEW(struct window_chain);
    chain->source.name = mem_strdup(listed->name);
    chain->source.instance =
        span_skip(span_of(chain->source.name), (size_t)(listed->instance.ptr - listed->name));
    table_put(&window->chains, span_of(listed->name), chain);
    return chain;
}

static void follow(struct audit_window *window, struct window_chain *chain, uint64_t file,
                   uint64_t offset)
{
    if (!chain->source.is_live)
        *APPEND(window->followed, window->followed_count) = chain;
    chain->source.is_live = true;
    chain->newer_file = file;
    audit_lines_free(&chain->newer);
    chain->newer =
        (struct audit_lines){chain_file_path(window->logs, chain->source.name, file), offset};
}

static char *older_path(const struct audit_window *window, const struct window_chain *chain)
{
    return chain_file_path(window->logs, chain->source.name,
                           chain->at_open->files[chain->older_file]);
}

static void start_older_file(struct audit_window *window, struct window_chain *chain, size_t index)
{
    chain->older_file = index;
    AUTO_FREE char *path = older_path(window, chain);
    struct stat status;
    bool is_there = stat(path, &status) == 0;

    window->gaps.files += !is_there;
    move_to(&chain->older, is_there ? (uint64_t)status.st_size : 0);
    /* A file's times come from a coarser clock than those of its records. */
    if (is_there)
        chain->older_time = MIN(chain->older_time, (status.st_mtime + 2) * CLOCK_SECOND);
}

static void open_chain(struct audit_window *window, const struct audit_chain *listed)
{
    struct window_chain *chain = add_chain(window, listed);
    /* Asked first, so that a chain that is not live has all of its lines in place. */
    bool is_live = audit_chain_is_live(window->state, listed->name);

    chain->at_open = listed;
    chain->older_time = INT64_MAX;
    start_older_file(window, chain, listed->file_count - 1);
    *APPEND(window->unread, window->unread_count) = chain;

    uint64_t last = listed->files[listed->file_count - 1];
    AUTO_FREE char *next = chain_file_path(window->logs, listed->name, last + 1);
    if (!is_live && audit_file_is_absent(next))
        return;
    AUTO_FREE char *path = older_path(window, chain);
    window->gaps.files += !drop_partial_line(&chain->older, path);
    follow(window, chain, last, position_of(&chain->older));
}

static int by_older_time(const void *a, const void *b)
{
    int64_t first = (*(struct window_chain *const *)a)->older_time;
    int64_t second = (*(struct window_chain *const *)b)->older_time;
    return (first > second) - (first < second);
}

struct audit_window *audit_window_open(const char *state, const char *instance, struct error *err)
{
    struct audit_window *window = NEW(struct audit_window);
    *window = (struct audit_window){mem_strdup(state), state_path(state, STATE_AUDIT),
                                    instance ? mem_strdup(instance) : NULL};
    if (!audit_list(window->logs, NULL, instance, &window->at_open, err)) {
        audit_window_free(window);
        return NULL;
    }
    for (size_t i = 0; i < window->at_open.count; i++)
        open_chain(window, &window->at_open.chains[i]);
    if (window->unread)
        qsort(window->unread, window->unread_count, sizeof(struct window_chain *), by_older_time);
    return window;
}

static void free_chain(void *value)
{
    struct window_chain *chain = value;
    mem_free(chain->source.name);
    buf_free(&chain->older.bytes);
    audit_lines_free(&chain->newer);
    mem_free(chain);
}

void audit_window_free(struct audit_window *window)
{
    if (!window)
        return;
    table_free(&window->chains, free_chain);
    audit_listing_free(&window->at_open);
    audit_listing_free(&window->latest);
    mem_free(window->unread);
    mem_free(window->followed);
    mem_free(window->state);
    mem_free(window->logs);
    mem_free(window->instance);
    mem_free(window);
}

struct audit_gaps audit_window_gaps(const struct audit_window *window)
{
    return window->gaps;
}

static bool parse_frame(struct audit_window *window, struct span text,
                        struct audit_window_line *line)
{
    struct chain_line frame;
    if (!chain_parse_line(text, &frame) || !clock_parse(frame.time, &line->time)) {
        window->gaps.lines++;
        return false;
    }
    line->text = text;
    line->event = frame.event;
    return true;
}

/* Going back. */

static void leave_older_file(struct audit_window *window, struct window_chain *chain)
{
    const uint64_t *files = chain->at_open->files;
    size_t index = chain->older_file;

    window->gaps.files += files[index] - (index ? files[index - 1] : 0) - 1;
    move_to(&chain->older, 0);
    if (index)
        start_older_file(window, chain, index - 1);
    else
        window->unread_count--;
}

/* Moves the last of the unread chains to its place. Returns whether it is still the last. */
static bool sort_last(struct audit_window *window)
{
    struct window_chain **unread = window->unread, *chain = unread[window->unread_count - 1];
    size_t place = window->unread_count - 1;
    for (; place && unread[place - 1]->older_time > chain->older_time; place--)
        unread[place] = unread[place - 1];
    unread[place] = chain;
    return place == window->unread_count - 1;
}

bool audit_window_older(struct audit_window *window, struct audit_window_line *line)
{
    REQUIRE(window->unread_count);
    struct window_chain *chain = window->unread[window->unread_count - 1];
    AUTO_FREE char *path = older_path(window, chain);
    struct audit_window_line found = *line = (struct audit_window_line){&chain->source};
    struct span whole;

    bool is_read = peek_line(&chain->older, path, &whole);
    if (!is_read || !whole.len) {
        window->gaps.files += !is_read;
        leave_older_file(window, chain);
        return true;
    }
    struct span text = whole;
    span_drop_suffix(&text, SPAN("\n"));
    if (parse_frame(window, text, &found)) {
        chain->older_time = found.time;
        if (!sort_last(window)) {
            /* In a copied log all files look new, and each would keep a buffer while it waits. */
            if (chain->older.read_size == READ_MIN)
                move_to(&chain->older, position_of(&chain->older));
            return true;
        }
        *line = found;
    }
    take_line(&chain->older, whole);
    return true;
}

/* Going on. */

bool audit_window_scan(struct audit_window *window, struct error *err)
{
    /* Before the listing, which then has every file of a chain that has ended. */
    size_t count = 0;
    for (size_t i = 0; i < window->followed_count; i++) {
        struct window_chain *chain = window->followed[i];
        chain->listed = NULL;
        chain->is_ending = !audit_chain_is_live(window->state, chain->source.name);
        if (chain->source.is_live)
            window->followed[count++] = chain;
    }
    window->followed_count = count;
    window->turn = 0;

    audit_listing_free(&window->latest);
    TRY(audit_list(window->logs, NULL, window->instance, &window->latest, err));
    for (size_t i = 0; i < window->latest.count; i++) {
        const struct audit_chain *listed = &window->latest.chains[i];
        struct window_chain *chain = table_get(&window->chains, span_of(listed->name));
        if (!chain) {
            chain = add_chain(window, listed);
            window->gaps.files += listed->files[0] - 1;
            follow(window, chain, listed->files[0], 0);
        }
        chain->listed = listed;
    }
    return true;
}

/* The listing is older than the read, so a file that has a successor in it is complete. */
static bool follow_next_file(struct audit_window *window, struct window_chain *chain)
{
    for (size_t i = 0; chain->listed && i < chain->listed->file_count; i++) {
        uint64_t file = chain->listed->files[i];
        if (file > chain->newer_file) {
            window->gaps.files += file - chain->newer_file - 1;
            follow(window, chain, file, 0);
            return true;
        }
    }
    return false;
}

bool audit_window_newer(struct audit_window *window, struct audit_window_line *line)
{
    REQUIRE(window->turn < window->followed_count);
    struct window_chain *chain = window->followed[window->turn];
    struct error ignored;
    struct span text;

    *line = (struct audit_window_line){&chain->source};
    enum audit_read_result got = audit_lines_next(&chain->newer, &text, &ignored);
    if (got == AUDIT_LINE) {
        parse_frame(window, text, line);
        return true;
    }
    bool has_next = follow_next_file(window, chain);
    if (has_next || chain->is_ending) {
        window->gaps.files += got == AUDIT_BROKEN;
        window->gaps.lines += got == AUDIT_TORN;
    }
    chain->source.is_live = has_next || !chain->is_ending;
    window->turn += !has_next;
    return true;
}
