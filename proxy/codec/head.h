/*
 * The head of a request or response, or its trailers, in no protocol's syntax. Codecs take framing
 * and connection fields out when they read one and make their own when they write one, so `fields`
 * holds only what goes end to end. A head owns, and wipes, the bytes from head_copy_bytes.
 */
#pragma once

#include "common/span.h"

#define HEAD_FIELDS_MAX 1024
#define HEAD_NO_LENGTH (-1)

struct field {
    struct span name, value;
    /* It holds a secret, or injection will put one there. It is neither scanned nor compressed. */
    bool is_secret;
};

struct head {
    /* Of a request. `scheme` and `authority` are empty if the client named neither. */
    struct span method, scheme, authority;
    struct span target; /* the path and query */
    bool target_is_secret;
    bool accepts_trailers;
    bool uses_absolute_url; /* for another proxy (RFC 9112 3.2.2) */

    /* Of a response. */
    unsigned status;
    struct span reason;
    bool is_decoded;        /* its Content-Encoding has been undone for the filter that reads it */
    bool closes_connection; /* no further request is read from the client's connection */

    /* The protocol that a request asks for, or that a 101 switches to. Its bytes are the body. */
    struct span upgrade;
    struct span unsupported_upgrade; /* a protocol that the request needs, and Postern refuses */

    bool has_body;
    int64_t length; /* as declared; the response to a HEAD has a length and no body */

    struct field *fields;
    size_t field_count, field_room;
    struct head_block *blocks;
};

struct head *head_new(void);
struct head *head_new_response(unsigned status);
/* A head that can be changed without changing `head`. It borrows its bytes from `head`. */
struct head *head_clone(const struct head *head);
/* The bytes that it has allocated. Takes NULL. */
size_t head_memory(const struct head *head);
/* Trailers with the same fields. */
struct head *head_copy_fields(const struct head *head);
/* Takes NULL. */
void head_free(struct head *head);
void head_free_at(struct head **head);

/* A copy that lives as long as the head. */
struct span head_copy_bytes(struct head *head, struct span bytes);

/* Copies neither span: they are literals, or from head_copy_bytes. */
struct field *head_add(struct head *head, struct span name, struct span value);
/* The first field with this name, or NULL. */
struct field *head_find(const struct head *head, struct span name);
/* The value of the first field of that name. It is empty if there is none. */
struct span head_value(const struct head *head, struct span name);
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

/* The standard reason phrase for a status, or "". */
const char *head_reason(unsigned status);

bool head_is_grpc(const struct head *head);
/* Whether the body has the framing of gRPC, as gRPC-Web and Connect streams also do. */
bool head_is_grpc_framed(const struct head *head);
/* Whether a head or trailers hold gRPC's equivalent of a 401. */
#define GRPC_UNAUTHENTICATED "16"
bool head_is_grpc_unauthenticated(const struct head *head);

bool head_is_method(const struct head *head, const char *method);
/* A 1xx response, after which another head comes. */
bool head_is_interim(const struct head *head);
