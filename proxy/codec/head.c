#include "proxy/codec/head.h"

#define BLOCK_SIZE 256
#define FIRST_FIELD_ROOM 16

struct head_block {
    struct head_block *next;
    size_t used, size;
    char bytes[];
};

struct head *head_new(void)
{
    struct head *head = NEW(struct head);
    head->length = HEAD_NO_LENGTH;
    return head;
}

struct head *head_new_response(unsigned status)
{
    struct head *head = head_new();
    head->status = status;
    head->reason = head_copy_bytes(head, span_of(head_reason(status)));
    return head;
}

struct head *head_clone(const struct head *head)
{
    struct head *clone = mem_resize(NULL, sizeof *clone);
    *clone = *head;
    clone->fields = NULL;
    clone->field_count = clone->field_room = 0;
    clone->blocks = NULL;
    for (size_t i = 0; i < head->field_count; i++)
        *head_add(clone, SPAN(""), SPAN("")) = head->fields[i];
    return clone;
}

struct head *head_copy_fields(const struct head *head)
{
    struct head *copy = head_new();
    for (size_t i = 0; i < head->field_count; i++) {
        struct span name = head_copy_bytes(copy, head->fields[i].name);
        head_add(copy, name, head_copy_bytes(copy, head->fields[i].value));
    }
    return copy;
}

void head_free(struct head *head)
{
    if (!head)
        return;
    while (head->blocks) {
        struct head_block *block = head->blocks;
        head->blocks = block->next;
        mem_free(block);
    }
    mem_free(head->fields);
    mem_free(head);
}

void head_free_at(struct head **head)
{
    head_free(*head);
    *head = NULL;
}

struct span head_copy_bytes(struct head *head, struct span bytes)
{
    if (bytes.len == 0)
        return SPAN("");
    struct head_block *block = head->blocks;
    if (!block || block->size - block->used < bytes.len) {
        size_t size = bytes.len + BLOCK_SIZE;
        block = mem_resize(NULL, sizeof *block + size);
        *block = (struct head_block){.next = head->blocks, .size = size};
        head->blocks = block;
    }
    char *copy = memcpy(block->bytes + block->used, bytes.ptr, bytes.len);
    block->used += bytes.len;
    return span_make(copy, bytes.len);
}

struct field *head_add(struct head *head, struct span name, struct span value)
{
    if (head->field_count == head->field_room) {
        head->field_room = MAX(2 * head->field_room, FIRST_FIELD_ROOM);
        head->fields = mem_resize(head->fields, head->field_room * sizeof *head->fields);
    }
    struct field *field = &head->fields[head->field_count++];
    *field = (struct field){name, value};
    return field;
}

struct field *head_find(const struct head *head, struct span name)
{
    for (size_t i = 0; i < head->field_count; i++) {
        if (span_equal_nocase(head->fields[i].name, name))
            return &head->fields[i];
    }
    return NULL;
}

struct span head_value(const struct head *head, struct span name)
{
    const struct field *field = head_find(head, name);
    return field ? field->value : SPAN("");
}

static bool is_cgi_spelling(struct span spelling, struct span name)
{
    size_t same = 0;
    while (same < name.len && spelling.len == name.len &&
           (spelling.ptr[same] == '_' ? '-' : ascii_lower(spelling.ptr[same])) == name.ptr[same])
        same++;
    return same == name.len;
}

bool head_find_unique(const struct head *head, struct span name, struct span *value)
{
    const struct field *field = head_find(head, name);
    *value = field ? field->value : SPAN("");
    for (size_t i = 0; i < head->field_count; i++) {
        if (&head->fields[i] != field && is_cgi_spelling(head->fields[i].name, name))
            return false;
    }
    return true;
}

size_t head_count(const struct head *head, struct span name)
{
    size_t count = 0;
    for (size_t i = 0; i < head->field_count; i++)
        count += span_equal_nocase(head->fields[i].name, name);
    return count;
}

void head_remove(struct head *head, struct span name)
{
    const struct field *first = head_find(head, name);
    if (!first)
        return;
    size_t kept = (size_t)(first - head->fields);
    for (size_t i = kept + 1; i < head->field_count; i++) {
        if (!span_equal_nocase(head->fields[i].name, name))
            head->fields[kept++] = head->fields[i];
    }
    head->field_count = kept;
}

bool head_is_hop_field(struct span name)
{
    static const struct span names[] = {
        SPAN_INIT("connection"), SPAN_INIT("content-length"),    SPAN_INIT("http2-settings"),
        SPAN_INIT("keep-alive"), SPAN_INIT("proxy-connection"),  SPAN_INIT("te"),
        SPAN_INIT("upgrade"),    SPAN_INIT("transfer-encoding"),
    };
    return SPAN_IS_LISTED(name, names);
}

const char *head_reason(unsigned status)
{
    static const struct {
        unsigned status;
        const char *reason;
    } reasons[] = {
        {200, "OK"},
        {100, "Continue"},
        {103, "Early Hints"},
        {201, "Created"},
        {202, "Accepted"},
        {204, "No Content"},
        {206, "Partial Content"},
        {301, "Moved Permanently"},
        {302, "Found"},
        {304, "Not Modified"},
        {307, "Temporary Redirect"},
        {400, "Bad Request"},
        {401, "Unauthorized"},
        {403, "Forbidden"},
        {404, "Not Found"},
        {405, "Method Not Allowed"},
        {407, "Proxy Authentication Required"},
        {409, "Conflict"},
        {413, "Content Too Large"},
        {421, "Misdirected Request"},
        {422, "Unprocessable Content"},
        {429, "Too Many Requests"},
        {431, "Request Header Fields Too Large"},
        {500, "Internal Server Error"},
        {502, "Bad Gateway"},
        {503, "Service Unavailable"},
        {504, "Gateway Timeout"},
    };
    for (size_t i = 0; i < COUNT_OF(reasons); i++) {
        if (reasons[i].status == status)
            return reasons[i].reason;
    }
    return "";
}

/* Whether the media type is `type`, with or without a "+suffix" or parameters. */
static bool has_type(const struct head *head, struct span type)
{
    struct span rest = head_value(head, SPAN("content-type"));
    return span_take_prefix_nocase(&rest, type) && (rest.len == 0 || strchr("+; ", rest.ptr[0]));
}

bool head_is_grpc(const struct head *head)
{
    return has_type(head, SPAN("application/grpc"));
}

bool head_is_grpc_framed(const struct head *head)
{
    return head_is_grpc(head) || has_type(head, SPAN("application/grpc-web")) ||
           has_type(head, SPAN("application/connect"));
}

bool head_is_grpc_unauthenticated(const struct head *head)
{
    return span_equal(head_value(head, SPAN("grpc-status")), SPAN(GRPC_UNAUTHENTICATED));
}

bool head_is_method(const struct head *head, const char *method)
{
    return span_equal(head->method, span_of(method));
}

bool head_is_interim(const struct head *head)
{
    return head->status >= 100 && head->status < 200 && head->status != 101;
}

size_t head_memory(const struct head *head)
{
    if (!head)
        return 0;
    size_t size = head->field_room * sizeof(struct field);
    for (const struct head_block *block = head->blocks; block; block = block->next)
        size += block->size;
    return size;
}
