/*
 * The head of a request or response, or its trailers, in no protocol's syntax. Codecs take framing
 * and connection fields out when they read one and make their own when they write one, so `fields`
 * holds only what goes end to end. A head owns the bytes that head_keep gave it, and wipes them.
 */
#pragma once

#include "common/span.h"

#define HEAD_FIELDS_MAX 1024
#define HEAD_NO_LENGTH (-1)

struct field {
    struct span name, value;
    bool is_secret;
};

struct head {
    /* Of a request. `scheme` and `authority` are empty if the client named neither. */
    struct span method, scheme, authority;
    struct span target; /* the path and query */
    bool target_is_secret;
    bool accepts_trailers;
    bool is_for_proxy; /* it goes to another proxy, which needs the whole URL */

    /* Of a response. */
    unsigned status;
    struct span reason;
    bool is_decoded;      /* its Content-Encoding has been undone for the filter that reads it */
    bool ends_connection; /* the client's bytes are not to be trusted any further */

    /* The protocol that a request asks for, or that a 101 switches to. Its bytes are the body. */
    struct span upgrade;
    struct span unsupported_upgrade; /* one that a request depends on, and cannot be given */

    bool has_body;
    int64_t length; /* as declared, which an answer to HEAD does without having a body */

    struct field *fields;
    size_t field_count, field_room;
    struct head_block *blocks;
};

struct head *head_new(void);
struct head *head_new_response(unsigned status);
/* The memory that it holds. Takes NULL. */
size_t head_memory(const struct head *head);
/* Trailers with the same fields. */
struct head *head_copy_fields(const struct head *head);
/* Takes NULL. */
void head_free(struct head *head);
void head_free_at(struct head **head);

/* A copy that lives as long as the head. */
struct span head_copy_bytes(struct head *head, struct span bytes);

/* Copies neither span: they are literals, or from head_keep. */
struct field *head_add(struct head *head, struct span name, struct span value);
/* The first field with this name, or NULL. */
struct field *head_find(const struct head *head, struct span name);
/*
 * Gives a field's value, which is empty if it is absent. False if servers could disagree on it,
 * because it is repeated, or spelt with '_' for '-' as CGI allows. `name` is in lower case.
 */
MUST_USE bool head_find_unique(const struct head *head, struct span name, struct span *value);
size_t head_count(const struct head *head, struct span name);
void head_remove(struct head *head, struct span name);

/* Whether a field is about one connection or one message's framing (RFC 9110 7.6.1). */
bool head_is_hop_field(struct span name);

/* Whether `c` may stand in a field's value (RFC 9110 5.5). */
static inline bool head_is_value_char(char c)
{
    return !ascii_is_control(c) || c == '\t';
}

/* The usual reason phrase for a status, or "". */
const char *head_reason(unsigned status);

/* Whether the content is gRPC, or is in its envelope as gRPC-Web and Connect streams are too. */
bool head_is_grpc(const struct head *head);
bool head_is_grpc_framed(const struct head *head);

bool head_is_method(const struct head *head, const char *method);
/* A 1xx response, after which another head comes. */
bool head_is_interim(const struct head *head);
