/*
 * Scans each direction for patterns, and changes no body. No byte is passed on until it has been
 * scanned and the broker has answered for all findings so far. Where findings block, three things
 * wait longer: the head, while the body may yet prove small enough to be refused whole; the bytes
 * that may start a match; and the last bytes of a declared length, with which the peer would take
 * the body for complete.
 */
#include "policy/place.h"
#include "proxy/codec/query.h"
#include "proxy/inspect/inspector.h"
#include "proxy/inspect/scan/scanner.h"
#include "proxy/inspect/scan/unwrap.h"

/* The patterns found in one direction of an exchange, as items to report to the broker. */

/* Later findings are dropped. Where findings block, the first one ends the exchange anyway. */
#define FINDINGS_MAX 32

struct findings {
    enum scan_direction direction;
    struct scanner *scanner;
    struct inspect_item items[FINDINGS_MAX];
    size_t count;
};

struct scan_setting {
    enum scan_term kind;
    struct span name, value;
};

static bool take_setting(struct span *entries, struct scan_setting *setting)
{
    REQUIRE(entries->len);
    setting->kind = (enum scan_term)(uint8_t)*span_take(entries, 1).ptr;
    setting->name = span_take_until(entries, '\0');
    setting->value = span_take_until(entries, '\0');
    return true;
}

static bool is_exempt(struct span settings, enum place_kind kind, struct span name)
{
    struct scan_setting setting;
    for (settings = span_skip(settings, SCAN_DIRECTION_COUNT); take_setting(&settings, &setting);) {
        if ((setting.kind == SCAN_TERM_DEFAULT_PLACES && place_is_default(kind, name)) ||
            (setting.kind == SCAN_TERM_QUERY && kind == PLACE_QUERY &&
             span_equal(name, setting.name)) ||
            (setting.kind == SCAN_TERM_HEADER && kind == PLACE_HEADER &&
             span_equal_nocase(name, setting.name)))
            return true;
    }
    return false;
}

/* `settings` come from the lease, in the format of policy/scan_settings.h. */
static void findings_init(struct findings *self, enum scan_direction direction,
                          struct span settings)
{
    struct scan_setting setting;
    *self = (struct findings){direction, scanner_new(direction)};
    for (settings = span_skip(settings, SCAN_DIRECTION_COUNT); take_setting(&settings, &setting);) {
        if (setting.kind == SCAN_TERM_PATTERN)
            scanner_add(self->scanner, setting.name, setting.value);
    }
}

/* `name` must outlive the findings. */
static void findings_add(struct findings *self, enum scan_place place, const char *name)
{
    if (self->count < FINDINGS_MAX)
        self->items[self->count++] =
            (struct inspect_item){SCAN_KIND(self->direction, place), span_of(name)};
}

/* Adds the patterns that the scanner has found since the last call. */
static void findings_collect(struct findings *self, enum scan_place place)
{
    for (const char *name; (name = scanner_take(self->scanner));)
        findings_add(self, place, name);
}

static void scan_whole(struct findings *self, enum scan_place place, struct span text)
{
    scanner_forget(self->scanner);
    scanner_feed(self->scanner, text, true);
    findings_collect(self, place);
    scanner_forget(self->scanner);
}

static void add_basic(struct buf *text, struct span value)
{
    AUTO_BUF struct buf decoded = {0};
    if (span_take_prefix_nocase(&value, SPAN("basic ")) &&
        base64_decode(&decoded, span_trim(value))) {
        buf_add(text, buf_span(&decoded));
        buf_add_byte(text, '\n');
    }
}

/* A field that is to take a secret holds only a token, or will be replaced, so it is skipped. */
static void scan_fields(struct findings *self, const struct head *head, struct span settings)
{
    AUTO_BUF struct buf text = {0};
    buf_add(&text, head->reason);
    buf_add_byte(&text, '\n');
    for (size_t i = 0; i < head->field_count; i++) {
        const struct field *field = &head->fields[i];
        if (field->is_secret || is_exempt(settings, PLACE_HEADER, field->name))
            continue;
        buf_add(&text, field->name);
        buf_add(&text, SPAN(": "));
        buf_add(&text, field->value);
        buf_add_byte(&text, '\n');
        add_basic(&text, field->value);
    }
    scan_whole(self, SCAN_HEADER, buf_span(&text));
}

/* Scans the URL and the headers. */
static void findings_scan_request(struct findings *self, const struct request *request,
                                  struct span settings)
{
    AUTO_BUF struct buf url = {0};
    buf_add(&url, request->target.method);
    buf_add_byte(&url, ' ');
    buf_add(&url, request->head->authority);
    buf_add(&url, request->target.path);
    for (struct span rest = request->query; rest.len;) {
        buf_add(&url, span_take(&rest, 1));
        struct span parameter = span_take_while(&rest, query_is_parameter_char);
        struct span name = span_head(parameter, span_find(parameter, '='));
        if (!is_exempt(settings, PLACE_QUERY, query_decode(request->head, name)))
            buf_add(&url, parameter);
    }
    scan_whole(self, SCAN_URL, buf_span(&url));
    scan_fields(self, request->head, settings);
}

/* The filter. */

#define SMALL_BODY_MAX (64 * KIB)
/* Frames can be tiny, so one read takes several. */
#define STEPS_PER_READ 256

struct scan_filter {
    struct filter filter;
    struct inspection *inspection;
    bool blocks;

    struct findings findings;
    size_t reported;
    struct inspect_rpc rpc;

    struct unwrap unwrap;
    bool is_unreadable, has_work;

    int64_t length; /* as declared */
    uint64_t received;
    bool is_at_line_end;
    struct part head, end; /* each is PART_NONE unless it is held */
    struct buf held;
};

/* P7: a body that cannot be read is a finding. */
static void give_up_reading(struct scan_filter *self)
{
    findings_add(&self->findings, SCAN_BODY, SCAN_UNREADABLE);
    self->is_unreadable = true;
    self->has_work = false;
}

static void begin_body(struct scan_filter *self, const struct head *head)
{
    bool is_switch = head->upgrade.len > 0;
    self->length = is_switch ? HEAD_NO_LENGTH : head->length;
    if ((head->has_body || is_switch) && !unwrap_begin(&self->unwrap, head))
        give_up_reading(self);
}

static void scan_some(struct scan_filter *self)
{
    for (int steps = 0; self->has_work && steps < STEPS_PER_READ; steps++) {
        bool inflates = inflater_has_work(&self->unwrap.inflater);
        if (!unwrap_step(&self->unwrap, self->findings.scanner, &self->has_work))
            give_up_reading(self);
        if (inflates)
            break;
    }
    findings_collect(&self->findings, SCAN_BODY);
}

static void take_data(struct scan_filter *self, struct span data)
{
    buf_add(&self->held, data);
    self->received += data.len;
    self->is_at_line_end = span_ends_with(buf_span(&self->held), SPAN("\n"));
    if (self->is_unreadable)
        return;
    buf_add(&self->unwrap.in, data);
    self->has_work = true;
    scan_some(self);
}

static void take_end(struct scan_filter *self, struct part end)
{
    self->end = end;
    scanner_feed(self->findings.scanner, SPAN(""), true);
    findings_collect(&self->findings, SCAN_BODY);
    if (!self->is_unreadable && !unwrap_is_complete(&self->unwrap))
        give_up_reading(self);
    if (end.head)
        scan_fields(&self->findings, end.head, SPAN(""));
}

/* A request's head has been scanned already. */
static void take_head(struct scan_filter *self, struct part head)
{
    self->head = head;
    if (!head.head)
        return;
    scan_fields(&self->findings, head.head, SPAN(""));
    if (!head_is_interim(head.head))
        begin_body(self, head.head);
}

static bool may_head_go(const struct scan_filter *self)
{
    return !self->blocks || self->end.kind || buf_len(&self->held) > SMALL_BODY_MAX ||
           (self->head.head && head_is_interim(self->head.head));
}

/* Whether the body may be a stream that has paused. Its head must then not wait for more data. */
static bool may_be_stream(const struct scan_filter *self)
{
    if (self->length != HEAD_NO_LENGTH && (uint64_t)self->length <= SMALL_BODY_MAX)
        return false;
    return self->findings.direction == SCAN_RESPONSES || self->is_at_line_end ||
           self->unwrap.framing == FRAMING_WEBSOCKET || self->unwrap.framing == FRAMING_ENVELOPES;
}

static size_t releasable(const struct scan_filter *self)
{
    size_t count = buf_len(&self->held);
    if (!self->blocks || self->end.kind)
        return count;
    if (self->length != HEAD_NO_LENGTH && self->received >= (uint64_t)self->length)
        return 0;
    return count - MIN(count, scanner_undecided(self->findings.scanner));
}

/* Returns PART_WAIT if nothing that is held may go yet. */
static struct part release(struct scan_filter *self)
{
    if (self->head.kind)
        return may_head_go(self) ? part_take(&self->head) : PART_WAIT;
    struct span piece = buf_take(&self->held, releasable(self));
    return piece.len ? part_data(piece) : part_take(&self->end);
}

static struct part take_more(struct scan_filter *self)
{
    struct part part = filter_read(self->filter.below);
    if (part.kind == PART_HEAD)
        take_head(self, part);
    else if (part.kind == PART_DATA)
        take_data(self, part.data);
    else if (part.kind == PART_END)
        take_end(self, part);
    else if (part.kind == PART_NONE && may_be_stream(self))
        return part_take(&self->head);
    else
        return part;
    return PART_AGAIN;
}

static struct part read_part(struct filter *filter)
{
    struct scan_filter *self = CONTAINER_OF(filter, struct scan_filter, filter);
    struct findings *findings = &self->findings;

    if (inspect_rpc_is_waiting(&self->rpc))
        return PART_WAIT;
    const struct inspect_result *refusal = inspect_rpc_refusal(&self->rpc);
    if (refusal)
        return inspection_refuse(self->inspection, refusal->refusal, refusal->reason);
    if (self->reported < findings->count) {
        if (!inspect_rpc_send(&self->rpc, self->inspection, INSPECTOR_SCAN,
                              findings->items + self->reported, findings->count - self->reported))
            return part_error(REFUSAL_UNAVAILABLE, "the findings cannot be reported");
        self->reported = findings->count;
        return PART_WAIT;
    }
    if (self->has_work) {
        scan_some(self);
        return PART_AGAIN;
    }
    struct part part = release(self);
    return part.kind ? part : take_more(self);
}

static void free_filter(struct filter *filter)
{
    struct scan_filter *self = CONTAINER_OF(filter, struct scan_filter, filter);
    inspect_rpc_free(&self->rpc);
    scanner_free(self->findings.scanner);
    unwrap_free(&self->unwrap);
    head_free(self->head.head);
    head_free(self->end.head);
    buf_free(&self->held);
    mem_free(self);
}

static enum scan_mode mode_of(struct span settings, enum scan_direction direction)
{
    return settings.len > direction ? (enum scan_mode)settings.ptr[direction] : SCAN_BLOCK;
}

static struct scan_filter *scan_new(struct filter *below, struct inspection *inspection,
                                    enum scan_direction direction, struct span settings)
{
    struct scan_filter *self = NEW(struct scan_filter);
    self->filter = (struct filter){below, read_part, free_filter};
    self->inspection = inspection;
    self->blocks = mode_of(settings, direction) == SCAN_BLOCK;
    findings_init(&self->findings, direction, settings);
    return self;
}

static struct filter *scan_request(struct filter *below, struct inspection *inspection,
                                   struct span settings)
{
    if (mode_of(settings, SCAN_REQUESTS) == SCAN_OFF)
        return below;
    struct scan_filter *self = scan_new(below, inspection, SCAN_REQUESTS, settings);
    struct head *head = inspection->request->head;

    /* An extension would compress the frames. */
    head_remove(head, SPAN("sec-websocket-extensions"));
    findings_scan_request(&self->findings, inspection->request, settings);
    begin_body(self, head);
    return &self->filter;
}

static enum response_access response_access(const struct head *request, struct span settings)
{
    (void)request;
    return mode_of(settings, SCAN_RESPONSES) == SCAN_OFF ? RESPONSE_IGNORED : RESPONSE_READ;
}

static struct filter *scan_response(struct filter *below, struct inspection *inspection,
                                    struct span settings)
{
    return &scan_new(below, inspection, SCAN_RESPONSES, settings)->filter;
}

const struct inspector scan_inspector = {scan_request, scan_response, response_access};
