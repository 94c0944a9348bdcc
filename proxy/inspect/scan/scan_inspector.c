/*
 * No byte goes on until it has been scanned and the broker has answered for all findings so far.
 * Where findings block, three things wait longer: the head, while the body may yet be small; the
 * bytes that may start a match; and the last bytes of a declared length, which make it whole.
 */
#include "proxy/inspect/scan/scan_inspector.h"

#include "proxy/inspect/scan/findings.h"
#include "proxy/inspect/scan/unwrap.h"

#define SMALL_BODY_MAX (64 * KIB)
/* Frames can be tiny, so one read takes several. */
#define STEPS_PER_READ 256

struct scan {
    struct filter filter;
    struct inspection *inspection;
    bool blocks;

    struct findings findings;
    size_t reported;
    struct inquiry inquiry;

    struct unwrap unwrap;
    bool is_unreadable, has_work;

    int64_t length; /* as declared */
    uint64_t received;
    bool is_at_line_end;
    struct part head, end; /* each is PART_NONE unless it is held */
    struct buf held;
};

static const struct part nothing_yet = {.kind = PART_DATA};

static void give_up_reading(struct scan *self)
{
    findings_add(&self->findings, SCAN_BODY, SCAN_UNREADABLE);
    self->is_unreadable = true;
    self->has_work = false;
}

static void begin_body(struct scan *self, const struct head *head)
{
    bool is_switch = head->upgrade.len > 0;
    self->length = is_switch ? HEAD_NO_LENGTH : head->length;
    if ((head->has_body || is_switch) && !unwrap_begin(&self->unwrap, head))
        give_up_reading(self);
}

static void scan_some(struct scan *self)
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

static void take_data(struct scan *self, struct span data)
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

static void take_end(struct scan *self, struct part end)
{
    self->end = end;
    scanner_feed(self->findings.scanner, SPAN(""), true);
    findings_collect(&self->findings, SCAN_BODY);
    if (!self->is_unreadable && !unwrap_is_complete(&self->unwrap))
        give_up_reading(self);
    if (end.head)
        findings_scan_fields(&self->findings, end.head);
}

/* A request's head has been scanned already. */
static void take_head(struct scan *self, struct part head)
{
    self->head = head;
    if (!head.head)
        return;
    findings_scan_fields(&self->findings, head.head);
    if (!head_is_interim(head.head))
        begin_body(self, head.head);
}

static bool may_head_go(const struct scan *self)
{
    return !self->blocks || self->end.kind || buf_len(&self->held) > SMALL_BODY_MAX ||
           (self->head.head && head_is_interim(self->head.head));
}

/* Whether a pause in the body may be a stream's, whose other side must not be kept waiting. */
static bool may_be_stream(const struct scan *self)
{
    if (self->length != HEAD_NO_LENGTH && (uint64_t)self->length <= SMALL_BODY_MAX)
        return false;
    return self->findings.direction == SCAN_RESPONSES || self->is_at_line_end ||
           self->unwrap.framing == FRAMING_WEBSOCKET || self->unwrap.framing == FRAMING_ENVELOPES;
}

static size_t releasable(const struct scan *self)
{
    size_t count = buf_len(&self->held);
    if (!self->blocks || self->end.kind)
        return count;
    if (self->length != HEAD_NO_LENGTH && self->received >= (uint64_t)self->length)
        return 0;
    return count - MIN(count, scanner_undecided(self->findings.scanner));
}

/* Gives PART_NONE if nothing that is held may go yet. */
static struct part release(struct scan *self)
{
    if (self->head.kind)
        return may_head_go(self) ? part_take(&self->head) : (struct part){PART_NONE};
    struct span piece = span_head(buf_span(&self->held), releasable(self));
    buf_consume(&self->held, piece.len);
    return piece.len ? (struct part){.kind = PART_DATA, .data = piece} : part_take(&self->end);
}

static struct part take_more(struct scan *self)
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
    return nothing_yet;
}

static struct part read_part(struct filter *filter)
{
    struct scan *self = CONTAINER_OF(filter, struct scan, filter);
    struct findings *findings = &self->findings;

    if (inquiry_is_waiting(&self->inquiry))
        return (struct part){PART_NONE};
    const struct inspect_result *refusal = inquiry_refusal(&self->inquiry);
    if (refusal)
        return inspection_refuse(self->inspection, refusal);
    if (self->reported < findings->count) {
        if (!inquiry_send(&self->inquiry, self->inspection, INSPECTOR_SCAN,
                          findings->items + self->reported, findings->count - self->reported))
            return part_error(REFUSAL_UNAVAILABLE, "the findings cannot be reported");
        self->reported = findings->count;
        return (struct part){PART_NONE};
    }
    if (self->has_work) {
        scan_some(self);
        return nothing_yet;
    }
    struct part part = release(self);
    return part.kind ? part : take_more(self);
}

static void free_filter(struct filter *filter)
{
    struct scan *self = CONTAINER_OF(filter, struct scan, filter);
    inquiry_free(&self->inquiry);
    findings_free(&self->findings);
    unwrap_free(&self->unwrap);
    head_free(self->head.head);
    head_free(self->end.head);
    buf_free(&self->held);
    mem_free(self);
}

static enum scan_mode mode_of(struct span terms, enum scan_direction direction)
{
    return terms.len > direction ? (enum scan_mode)terms.ptr[direction] : SCAN_BLOCK;
}

static struct scan *scan_new(struct filter *below, struct inspection *inspection,
                             enum scan_direction direction, struct span terms)
{
    struct scan *self = NEW(struct scan);
    self->filter = (struct filter){below, read_part, free_filter};
    self->inspection = inspection;
    self->blocks = mode_of(terms, direction) == SCAN_BLOCK;
    findings_init(&self->findings, direction, terms);
    return self;
}

struct filter *filter_scan_request(struct filter *below, struct inspection *inspection,
                                   struct span terms)
{
    if (mode_of(terms, SCAN_REQUESTS) == SCAN_OFF)
        return below;
    struct scan *self = scan_new(below, inspection, SCAN_REQUESTS, terms);
    struct head *head = inspection->request->head;

    /* An extension would compress the frames. */
    head_remove(head, SPAN("sec-websocket-extensions"));
    findings_scan_request(&self->findings, inspection->request, terms);
    begin_body(self, head);
    return &self->filter;
}

bool filter_scan_reads_response(const struct head *request, struct span terms)
{
    (void)request;
    return mode_of(terms, SCAN_RESPONSES) != SCAN_OFF;
}

struct filter *filter_scan_response(struct filter *below, struct inspection *inspection,
                                    struct span terms)
{
    return &scan_new(below, inspection, SCAN_RESPONSES, terms)->filter;
}
