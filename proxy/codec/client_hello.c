#include "proxy/codec/client_hello.h"

/* RFC 8446 5.1 and 4; RFC 6066 3. */
#define RECORD_FIRST_TYPE 20
#define RECORD_HANDSHAKE 22
#define RECORD_LAST_TYPE 23
#define VERSION_MAJOR 3
#define VERSION_MAJOR_LAST 15
#define RECORD_HEADER_SIZE 5
#define CLIENT_HELLO 1
#define EXTENSION_SERVER_NAME 0
#define NAME_TYPE_HOST 0
#define VERSION_AND_RANDOM 34

static bool take_number(struct span *cursor, size_t size, size_t *number)
{
    REQUIRE(cursor->len >= size);
    for (*number = 0; size; size--)
        *number = *number << 8 | (unsigned char)*span_take(cursor, 1).ptr;
    return true;
}

/* Takes a length of `size` bytes and that many bytes. */
static bool take_vector(struct span *cursor, size_t size, struct span *vector)
{
    size_t len;
    REQUIRE(take_number(cursor, size, &len) && cursor->len >= len);
    *vector = span_take(cursor, len);
    return true;
}

static bool read_name(struct span extension, struct host *host)
{
    struct span list;
    struct span name;
    size_t type;
    struct error err;
    return take_vector(&extension, 2, &list) && extension.len == 0 &&
           take_number(&list, 1, &type) && type == NAME_TYPE_HOST && take_vector(&list, 2, &name) &&
           list.len == 0 && host_parse(host, name, &err);
}

/* Two names are malformed, since a server might use the one that was not checked. */
static enum hello read_body(struct span body, struct host *host)
{
    struct span skipped;
    struct span extensions = SPAN("");
    enum hello result = HELLO_NAMELESS;

    span_take(&body, VERSION_AND_RANDOM);
    if (!take_vector(&body, 1, &skipped) || !take_vector(&body, 2, &skipped) ||
        !take_vector(&body, 1, &skipped) || (body.len && !take_vector(&body, 2, &extensions)) ||
        body.len)
        return HELLO_MALFORMED;
    while (extensions.len) {
        size_t type;
        struct span extension;
        if (!take_number(&extensions, 2, &type) || !take_vector(&extensions, 2, &extension))
            return HELLO_MALFORMED;
        if (type != EXTENSION_SERVER_NAME)
            continue;
        if (result == HELLO_NAMED || !read_name(extension, host))
            return HELLO_MALFORMED;
        result = HELLO_NAMED;
    }
    return result;
}

/* A hello may be spread over any number of records. */
static enum hello read_records(struct span bytes, struct host *host)
{
    AUTO_BUF struct buf handshake = {0};
    for (;;) {
        size_t type;
        size_t version;
        struct span record;
        if (!take_number(&bytes, 1, &type) || !take_number(&bytes, 2, &version) ||
            !take_vector(&bytes, 2, &record))
            return HELLO_INCOMPLETE;
        if (type != RECORD_HANDSHAKE || record.len == 0)
            return HELLO_MALFORMED;
        buf_add(&handshake, record);

        struct span message = buf_span(&handshake);
        struct span body;
        if (!take_number(&message, 1, &type) || type != CLIENT_HELLO)
            return HELLO_MALFORMED;
        if (take_vector(&message, 3, &body))
            return read_body(body, host);
    }
}

/*
 * Every type of record counts as TLS, so that a hello cannot hide behind a record that servers
 * ignore. Some servers accept a major version other than 3. Other protocols can begin with such
 * bytes, so those count only if a hello or a warning alert follows: both start with the byte 1.
 */
static bool may_be_tls(struct span bytes)
{
    const unsigned char *at = (const unsigned char *)bytes.ptr;
    if (bytes.len > 0 && (at[0] < RECORD_FIRST_TYPE || at[0] > RECORD_LAST_TYPE))
        return false;
    if (bytes.len < 2 || at[1] == VERSION_MAJOR)
        return true;
    return at[1] <= VERSION_MAJOR_LAST &&
           (bytes.len <= RECORD_HEADER_SIZE || at[RECORD_HEADER_SIZE] == CLIENT_HELLO);
}

enum hello hello_read(struct span bytes, struct host *host)
{
    if (!may_be_tls(bytes))
        return HELLO_NOT_TLS;
    if (bytes.len <= RECORD_HEADER_SIZE)
        return HELLO_INCOMPLETE;
    enum hello result = read_records(span_head(bytes, HELLO_MAX), host);
    return result == HELLO_INCOMPLETE && bytes.len >= HELLO_MAX ? HELLO_MALFORMED : result;
}
