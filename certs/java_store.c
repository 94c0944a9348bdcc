#include "certs/java_store.h"

#include <openssl/sha.h>
#include <stdio.h>

#include "common/encode.h"

#define MAGIC 0xfeedfeedU
#define VERSION 2
#define TRUSTED_CERTIFICATE 2
/* The store ends with a digest of Java's default password in UTF-16, this phrase and the rest. */
#define DIGEST_START "\0c\0h\0a\0n\0g\0e\0i\0tMighty Aphrodite"

static void add_number(struct buf *out, uint64_t number, unsigned size)
{
    while (size--)
        buf_add_byte(out, (char)(number >> (8 * size)));
}

static void add_string(struct buf *out, const char *text)
{
    add_number(out, strlen(text), 2);
    buf_add_text(out, text);
}

static void add_entry(struct buf *out, unsigned number, struct span der)
{
    char alias[sizeof "4294967295"];
    snprintf(alias, sizeof alias, "%u", number);
    add_number(out, TRUSTED_CERTIFICATE, 4);
    add_string(out, alias);
    add_number(out, 0, 8); /* when it was added */
    add_string(out, "X.509");
    add_number(out, der.len, 4);
    buf_add(out, der);
}

static unsigned add_entries(struct buf *out, struct span pem)
{
    AUTO_BUF struct buf base64 = {0};
    AUTO_BUF struct buf der = {0};
    unsigned count = 0;

    for (bool is_inside = false; pem.len;) {
        struct span line = span_take_until(&pem, '\n');
        line = span_trim(span_take_until(&line, '\r'));
        if (!span_starts_with(line, SPAN("-----"))) {
            buf_add(&base64, line);
            continue;
        }
        if (is_inside && base64_decode(&der, buf_span(&base64)) && buf_len(&der))
            add_entry(out, count++, buf_span(&der));
        is_inside = span_equal(line, SPAN("-----BEGIN CERTIFICATE-----"));
        buf_truncate(&base64, 0);
        buf_truncate(&der, 0);
    }
    return count;
}

void java_store_add(struct buf *out, struct span pem)
{
    AUTO_BUF struct buf entries = {0};
    AUTO_BUF struct buf digested = {0};
    unsigned char digest[SHA_DIGEST_LENGTH] = {0};

    buf_add(&digested, SPAN(DIGEST_START));
    add_number(&digested, MAGIC, 4);
    add_number(&digested, VERSION, 4);
    add_number(&digested, add_entries(&entries, pem), 4);
    buf_add(&digested, buf_span(&entries));
    SHA1((unsigned char *)buf_bytes(&digested), buf_len(&digested), digest);

    buf_add(out, span_skip(buf_span(&digested), SPAN(DIGEST_START).len));
    buf_add(out, span_make(digest, sizeof digest));
}
