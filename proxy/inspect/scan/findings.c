#include "proxy/inspect/scan/findings.h"

#include "policy/policy.h"
#include "proxy/codec/query.h"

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

void findings_init(struct findings *self, enum scan_direction direction, struct span settings)
{
    struct scan_setting setting;
    *self = (struct findings){direction, scanner_new(direction)};
    for (settings = span_skip(settings, SCAN_DIRECTION_COUNT); take_setting(&settings, &setting);) {
        if (setting.kind == SCAN_TERM_PATTERN)
            scanner_add(self->scanner, setting.name, setting.value);
    }
}

void findings_free(struct findings *self)
{
    scanner_free(self->scanner);
}

void findings_add(struct findings *self, enum scan_place place, const char *name)
{
    if (self->count < FINDINGS_MAX)
        self->items[self->count++] =
            (struct inspect_item){SCAN_KIND(self->direction, place), span_of(name)};
}

void findings_collect(struct findings *self, enum scan_place place)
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

void findings_scan_fields(struct findings *self, const struct head *head)
{
    scan_fields(self, head, SPAN(""));
}

void findings_scan_request(struct findings *self, const struct request *request,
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
