#include "cli/console/history.h"

#include <sys/queue.h>

#include "audit/window.h"
#include "cli/cmdline/document.h"
#include "cli/console/exchange.h"
#include "common/clock.h"
#include "common/random.h"
#include "common/state.h"
#include "common/table.h"

#define SEARCHES_MAX 16
#define CURSOR_LENGTH 16
/* What one call reads in each direction. Each step counts, so that empty files do too. */
#define CALL_BYTES_MAX (2 * MIB)
#define STEP_BYTES 128
/* Of the records of requests that a search has not seen both ends of. */
#define UNFINISHED_BYTES_MAX (4 * MIB)
/* An approval is recorded just before its request, so going back, a row waits for this many lines.
 */
#define SETTLE_LINES 128
/* The traffic chart has this many bars, each for this long. */
#define BARS 60
#define BAR_TIME (5 * CLOCK_SECOND)

#define RUNS_MAX 2000
/* A run has said what it is within this many lines. */
#define RUN_HEAD_LINES 32

struct traffic_bar {
    int64_t number; /* the wall time, divided by BAR_TIME */
    json_int_t counts[2];
};

enum traffic_kind {
    TRAFFIC_ALLOWED,
    TRAFFIC_REFUSED,
    TRAFFIC_NONE,
};

struct row {
    char *id;
    const struct audit_source *source;
    struct logged_exchange exchange;
    size_t bytes;
    const char *outcome;    /* as it was last judged, or NULL */
    bool is_shown;          /* the page has it */
    enum traffic_kind kind; /* as which it is counted, at `time` */
    int64_t time;
    uint64_t settles_at; /* while it is in `settling`, a count of lines; otherwise 0 */
    TAILQ_ENTRY(row) by_age, in_settling;
};

struct search {
    char cursor[CURSOR_LENGTH + 1];
    int64_t used_at;
    json_t *filter;
    struct audit_window *window;

    struct table rows; /* by id, those that may still change */
    TAILQ_HEAD(, row) by_age, settling;
    size_t bytes;
    bool may_lack_responses;

    uint64_t older_lines;
    int64_t older_time; /* of the oldest line that has been read */
    bool is_complete, is_pruned;
    json_int_t unrecorded, lost;
    struct traffic_bar bars[BARS]; /* a ring */

    json_t *changes; /* by id, the rows of this call's answer */
    json_int_t found;
};

struct console_history {
    const char *state;
    struct search *searches[SEARCHES_MAX];
    json_t *ended_runs; /* by the chain's name, so that each is read once */
};

/* Rows. */

static json_int_t number_at(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static void count_traffic(struct search *search, int64_t time, enum traffic_kind kind,
                          json_int_t count)
{
    int64_t number = time / BAR_TIME;
    struct traffic_bar *bar = &search->bars[(uint64_t)number % BARS];
    if (bar->number < number)
        *bar = (struct traffic_bar){number};
    if (bar->number == number && kind != TRAFFIC_NONE)
        bar->counts[kind] += count;
}

static void recount(struct search *search, struct row *row)
{
    count_traffic(search, row->time, row->kind, -1);
    bool is_unsent = !row->exchange.request || string_equal(row->outcome, "held") ||
                     string_equal(row->outcome, "withdrawn");
    row->kind = string_equal(row->outcome, "refused") ? TRAFFIC_REFUSED
                : is_unsent                           ? TRAFFIC_NONE
                                                      : TRAFFIC_ALLOWED;
    if (!clock_parse(span_of(json_text(exchange_subject(&row->exchange), "time")), &row->time))
        row->kind = TRAFFIC_NONE;
    count_traffic(search, row->time, row->kind, 1);
}

static const char *outcome_of(const struct search *search, const struct row *row)
{
    return exchange_outcome(&row->exchange, row->source->is_live && !search->may_lack_responses);
}

static bool is_wanted(const struct search *search, const struct row *row)
{
    const char *before = json_text(search->filter, "before");
    AUTO_FREE char *key =
        mem_format("%s %s", document_text(exchange_subject(&row->exchange), "time"), row->id);
    return (!before || strcmp(key, before) < 0) &&
           exchange_matches(&row->exchange, row->outcome, search->filter);
}

/* Puts the row in the answer if it matches, or if the page has it and must drop it. */
static void publish(struct search *search, struct row *row)
{
    if (!row->exchange.request && !exchange_is_waiting(&row->exchange) && !row->outcome)
        return;
    row->outcome = outcome_of(search, row);
    recount(search, row);
    bool matches = is_wanted(search, row);
    if (!matches && !row->is_shown)
        return;

    bool is_new =
        !row->is_shown ||
        json_is_true(json_object_get(json_object_get(search->changes, row->id), "is_new"));
    json_t *change = exchange_describe(&row->exchange);
    json_object_update_new(change, json_pack("{ss so ss sb sb}", "id", row->id, "instance",
                                             document_string(row->source->instance), "outcome",
                                             row->outcome, "matches", matches, "is_new", is_new));
    json_object_set_new(search->changes, row->id, change);
    search->found += matches - row->is_shown;
    row->is_shown = matches;
}

static void drop_row(struct search *search, struct row *row)
{
    if (row->settles_at)
        TAILQ_REMOVE(&search->settling, row, in_settling);
    TAILQ_REMOVE(&search->by_age, row, by_age);
    table_remove(&search->rows, span_of(row->id));
    search->bytes -= row->bytes;
    exchange_free(&row->exchange);
    mem_free(row->id);
    mem_free(row);
}

/* Whether no more of its records can come, from either direction. */
static bool is_finished(const struct search *search, const struct row *row)
{
    const struct logged_exchange *exchange = &row->exchange;
    int64_t ended;

    REQUIRE(!row->settles_at && exchange->request);
    if (!exchange->response)
        return !row->source->is_live && (!exchange->approval || search->is_complete);
    /* Its `held` record, if read on its own, would look like a request that is still waiting. */
    return !exchange->approval || search->is_complete ||
           !clock_parse(span_of(json_text(exchange->response, "time")), &ended) ||
           search->older_time <
               ended - (uint32_t)number_at(exchange->response, "ms") - CLOCK_SECOND;
}

static void update_row(struct search *search, struct row *row)
{
    publish(search, row);
    if (is_finished(search, row))
        drop_row(search, row);
}

/* Rows change without a record too: a gateway that crashes writes nothing about open requests. */
static void review_rows(struct search *search)
{
    for (struct row *row = TAILQ_FIRST(&search->by_age), *next; row; row = next) {
        next = TAILQ_NEXT(row, by_age);
        if (row->outcome && !string_equal(row->outcome, outcome_of(search, row)))
            publish(search, row);
        if (is_finished(search, row))
            drop_row(search, row);
    }
}

/* Once a row is forgotten, a request that lacks its response is no longer known to be open. */
static void make_room(struct search *search)
{
    while (search->bytes > UNFINISHED_BYTES_MAX) {
        struct row *oldest = TAILQ_FIRST(&search->by_age);
        search->may_lack_responses |= oldest->source->is_live && !oldest->settles_at;
        publish(search, oldest);
        drop_row(search, oldest);
    }
}

/* Notes what the log says that it lacks. */
static void note_gap(struct search *search, const struct audit_window_line *line,
                     const json_t *record)
{
    if (span_equal(line->event, SPAN("refusals")) || span_equal(line->event, SPAN("strangers"))) {
        search->unrecorded += (uint32_t)number_at(record, "refused");
        count_traffic(search, line->time, TRAFFIC_REFUSED, (uint32_t)number_at(record, "refused"));
    }
    if (span_equal(line->event, SPAN("lost"))) {
        search->lost += (uint32_t)number_at(record, "records");
        search->may_lack_responses |= line->source->is_live;
    }
    search->is_pruned |= span_equal(line->event, SPAN("prune"));
}

/* Returns the row that the line has changed, or NULL. */
static struct row *add_line(struct search *search, const struct audit_window_line *line)
{
    if (!line->text.len || span_equal(line->event, SPAN("checkpoint")))
        return NULL;
    json_auto_t *record = json_loadb(line->text.ptr, line->text.len, JSON_ALLOW_NUL, NULL);
    const char *id = exchange_id_of(record);
    search->lost += !record;
    if (!id) {
        note_gap(search, line, record);
        return NULL;
    }
    make_room(search);
    struct row *row = table_get(&search->rows, span_of(id));
    if (!row) {
        row = NEW(struct row);
        *row = (struct row){mem_strdup(id), line->source, .kind = TRAFFIC_NONE};
        table_put(&search->rows, span_of(id), row);
        TAILQ_INSERT_TAIL(&search->by_age, row, by_age);
    }
    json_object_del(record, "hash");
    json_int_t checks = row->exchange.check_count;
    exchange_add(&row->exchange, record);
    /* Checks past the first few are only counted. */
    if (row->exchange.check_count == checks ||
        row->exchange.check_count == (json_int_t)json_array_size(row->exchange.checks)) {
        row->bytes += line->text.len;
        search->bytes += line->text.len;
    }
    return row;
}

/* Searches. */

/* Returns whether it has reached the end of the log. */
static bool read_newer(struct search *search)
{
    struct audit_window_line line;
    for (size_t bytes = 0; audit_window_newer(search->window, &line);) {
        struct row *row = add_line(search, &line);
        if (row)
            update_row(search, row);
        REQUIRE((bytes += line.text.len + STEP_BYTES) < CALL_BYTES_MAX);
    }
    return true;
}

static void settle_rows(struct search *search)
{
    for (struct row *row; (row = TAILQ_FIRST(&search->settling)) &&
                          (search->is_complete || row->settles_at <= search->older_lines);) {
        TAILQ_REMOVE(&search->settling, row, in_settling);
        row->settles_at = 0;
        update_row(search, row);
    }
}

static void read_older(struct search *search, json_int_t wanted)
{
    struct audit_window_line line;
    search->found = 0;
    for (size_t bytes = 0; !search->is_complete && search->found < wanted && bytes < CALL_BYTES_MAX;
         settle_rows(search)) {
        search->is_complete = !audit_window_older(search->window, &line);
        if (search->is_complete)
            continue;
        bytes += line.text.len + STEP_BYTES;
        search->older_lines += line.text.len > 0;
        search->older_time = line.text.len ? line.time : search->older_time;

        struct row *row = add_line(search, &line);
        if (!row)
            continue;
        if (row->settles_at)
            TAILQ_REMOVE(&search->settling, row, in_settling);
        row->settles_at = search->older_lines + SETTLE_LINES;
        TAILQ_INSERT_TAIL(&search->settling, row, in_settling);
    }
}

/* Every request after this time has been judged. */
static int64_t searched_to(const struct search *search)
{
    int64_t latest = search->older_time, time;
    const struct row *row;
    TAILQ_FOREACH (row, &search->settling, in_settling) {
        if (clock_parse(span_of(json_text(exchange_subject(&row->exchange), "time")), &time))
            latest = MAX(latest, time);
    }
    return latest;
}

static void free_search(struct search *search)
{
    if (!search)
        return;
    while (!TAILQ_EMPTY(&search->by_age))
        drop_row(search, TAILQ_FIRST(&search->by_age));
    table_free(&search->rows, NULL);
    audit_window_free(search->window);
    json_decref(search->filter);
    mem_free(search);
}

static struct search *new_search(const char *state, json_t *filter, struct error *err)
{
    struct audit_window *window = audit_window_open(state, json_text(filter, "instance"), err);
    if (!window)
        return NULL;
    struct search *search = NEW(struct search);
    *search = (struct search){
        .filter = json_incref(filter), .window = window, .older_time = clock_wall()};
    TAILQ_INIT(&search->by_age);
    TAILQ_INIT(&search->settling);
    return search;
}

/* The search with this cursor; or else an empty place, or the search that was used longest ago. */
static struct search **find_place(struct console_history *history, const char *cursor)
{
    struct search **oldest = history->searches;
    for (struct search **place = oldest; place < history->searches + SEARCHES_MAX; place++) {
        if (*place && string_equal((*place)->cursor, cursor))
            return place;
        if (*oldest && (!*place || (*place)->used_at < (*oldest)->used_at))
            oldest = place;
    }
    return oldest;
}

static json_t *describe_traffic(const struct search *search, int64_t now)
{
    json_t *bars = mem_check(json_array());
    for (int64_t number = now / BAR_TIME - BARS + 1; number <= now / BAR_TIME; number++) {
        struct traffic_bar bar = search->bars[(uint64_t)number % BARS];
        if (bar.number != number)
            bar = (struct traffic_bar){0};
        json_array_append_new(
            bars, json_pack("[II]", bar.counts[TRAFFIC_ALLOWED], bar.counts[TRAFFIC_REFUSED]));
    }
    return json_pack("{sI so}", "step", (json_int_t)BAR_TIME, "bars", bars);
}

json_t *console_history_search(struct console_history *history, json_t *asked, struct error *err)
{
    json_t *filter = json_object_get(asked, "filter");
    struct search **place = find_place(history, json_text(asked, "cursor"));
    bool is_new = !*place || !string_equal((*place)->cursor, json_text(asked, "cursor")) ||
                  !json_equal((*place)->filter, filter);
    bool wants_newer = json_is_true(json_object_get(asked, "newer"));

    if (is_new) {
        free_search(*place);
        *place = new_search(history->state, filter, err);
    }
    struct search *search = *place;
    if (!search || (wants_newer && !is_new && !audit_window_scan(search->window, err)))
        return NULL;
    /* Each answer has a new cursor, so a page that has missed one starts again. */
    random_hex(search->cursor, CURSOR_LENGTH);
    search->used_at = clock_steady();
    search->changes = mem_check(json_object());
    bool is_behind = wants_newer && !is_new && !read_newer(search);
    read_older(search, number_at(asked, "older"));
    review_rows(search);

    struct audit_gaps gaps = audit_window_gaps(search->window);
    int64_t now = clock_wall();
    return mem_check(json_pack("{ss sb so sI sI sb sb sb sI sI so}", "cursor", search->cursor,
                               "is_new", is_new, "rows", TAKE(search->changes), "now",
                               (json_int_t)now, "searched_to", (json_int_t)searched_to(search),
                               "is_complete", search->is_complete, "is_behind", is_behind,
                               "lacks_files", gaps.files || search->is_pruned, "lost_records",
                               search->lost + (json_int_t)gaps.lines, "unrecorded_refusals",
                               search->unrecorded, "traffic", describe_traffic(search, now)));
}

/* Runs. */

/* Returns false for the chain of a command that has only changed the store. */
static bool read_run_head(json_t *run, char *path)
{
    static const char *const keys[] = {"policy",    "session", "agent", "directory",
                                       "principal", "program", "copy"};
    AUTO(audit_lines_free) struct audit_lines lines = {path};
    struct error ignored;

    for (struct span line; lines.number < RUN_HEAD_LINES &&
                           audit_lines_next(&lines, &line, &ignored) == AUDIT_LINE;) {
        json_auto_t *record = json_loadb(line.ptr, line.len, 0, NULL);
        const char *event = json_text(record, "event");
        REQUIRE(lines.number != 2 || !string_equal(event, "store_change") ||
                json_text(run, "policy"));
        if (lines.number > 1 && !string_equal(event, "sandbox"))
            continue;
        for (size_t i = 0; i < COUNT_OF(keys); i++) {
            if (json_text(record, keys[i]))
                json_object_set(run, keys[i], json_object_get(record, keys[i]));
        }
        if (lines.number > 1)
            break;
    }
    return true;
}

static void read_run_end(json_t *run, const char *path)
{
    AUTO_BUF struct buf line = {0};
    json_auto_t *record = audit_last_line(path, &line)
                              ? json_loadb(buf_text(&line), buf_len(&line), JSON_ALLOW_NUL, NULL)
                              : NULL;
    bool is_closed = string_equal(json_text(record, "event"), "checkpoint") &&
                     string_equal(json_text(record, "reason"), "stop");
    json_object_update_new(
        run, json_pack("{ss? sb}", "last_at", json_text(record, "time"), "is_closed", is_closed));
}

/* A new object, or JSON's null for a chain that is no gateway's. */
static json_t *describe_run(const char *state, const char *logs, const struct audit_chain *chain)
{
    bool is_live = audit_chain_is_live(state, chain->name);
    json_auto_t *run = mem_check(json_pack("{ss so so sb sb}", "chain", chain->name, "instance",
                                           document_string(chain->instance), "started_at",
                                           json_time(chain->started), "is_live", is_live,
                                           "lacks_start", chain->files[0] != 1));
    AUTO_FREE char *last = chain_file_path(logs, chain->name, chain->files[chain->file_count - 1]);

    if (!read_run_head(run, chain_file_path(logs, chain->name, chain->files[0])))
        return json_null();
    if (!is_live)
        read_run_end(run, last);
    return TAKE(run);
}

json_t *console_history_runs(struct console_history *history, json_t *asked, struct error *err)
{
    AUTO(audit_listing_free) struct audit_listing listing = {0};
    AUTO_FREE char *logs = state_path(history->state, STATE_AUDIT);
    if (!audit_list(logs, NULL, NULL, &listing, err))
        return NULL;

    json_auto_t *known = history->ended_runs;
    json_t *runs = mem_check(json_array());
    size_t left = listing.count;
    history->ended_runs = mem_check(json_object());
    while (left && listing.count - left < RUNS_MAX &&
           (json_int_t)json_array_size(runs) < number_at(asked, "count")) {
        const struct audit_chain *chain = &listing.chains[--left];
        json_auto_t *run = json_incref(json_object_get(known, chain->name))
                               ?: describe_run(history->state, logs, chain);
        if (json_is_false(json_object_get(run, "is_live")))
            json_object_set(history->ended_runs, chain->name, run);
        if (!json_is_null(run))
            json_array_append(runs, run);
    }
    return mem_check(json_pack("{so sI sb}", "runs", runs, "older", (json_int_t)left, "is_at_limit",
                               listing.count - left == RUNS_MAX));
}

struct console_history *console_history_new(const char *state)
{
    struct console_history *history = NEW(struct console_history);
    history->state = state;
    return history;
}

void console_history_free(struct console_history *history)
{
    for (size_t i = 0; i < SEARCHES_MAX; i++)
        free_search(history->searches[i]);
    json_decref(history->ended_runs);
    mem_free(history);
}
