/* Each EVP digest allocates in OpenSSL 3.0, which costs more than hashing a record does. */
#define OPENSSL_SUPPRESS_DEPRECATED

#include "audit/chain.h"

#include <fcntl.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <openssl/sha.h>
#include <time.h>

#include "common/clock.h"
#include "common/encode.h"
#include "common/file.h"
#include "common/log.h"
#include "common/text.h"

#define TIME_OPEN "{\"time\":\""
#define EVENT_OPEN "\",\"event\":\""
#define HASH_OPEN ",\"hash\":\""
#define HASH_CLOSE "\"}"
#define HASH_DIGITS (2 * sizeof(struct chain_hash))
#define SIGNATURE_OPEN ",\"signature\":\""
#define SIGNATURE_SIZE ((size_t)64)

/* These differ so that nobody can make a seal out of a checkpoint that the log shows. */
#define FOR_CHECKPOINT "postern-audit-1 checkpoint\n"
#define FOR_SEAL "postern-audit-1 seal\n"
#define FOR_MARKER "postern-audit-1 pruned\n"

#define NAME_TIME_FORMAT "%Y%m%dT%H%M%S"
#define SEAL_NUMBER_WIDTH 20
#define KEY_FILE_MAX (4 * KIB)

/* With Ed25519, the DER before the key's 32 bytes never varies (RFC 8410). */
static const struct {
    const char *label;
    struct span der;
} key_forms[] = {
    [CHAIN_PRIVATE] = {"PRIVATE KEY", SPAN_INIT("\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70"
                                                "\x04\x22\x04\x20")},
    [CHAIN_PUBLIC] = {"PUBLIC KEY", SPAN_INIT("\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00")},
};

char *chain_name(int64_t started, const char *instance)
{
    time_t seconds = (time_t)(started / CLOCK_SECOND);
    struct tm parts = {0};
    char text[40];
    gmtime_r(&seconds, &parts);
    strftime(text, sizeof text, NAME_TIME_FORMAT, &parts);
    return mem_format("%s%03dZ-%s", text, (int)(started % CLOCK_SECOND), instance);
}

bool chain_parse_name(struct span name, int64_t *started, struct span *instance)
{
    AUTO_FREE char *seconds = span_dup(span_take(&name, strlen("20300102T030405")));
    struct tm parts = {0};
    const char *rest = strptime(seconds, NAME_TIME_FORMAT, &parts);
    uint64_t ms;

    REQUIRE(rest && !*rest && span_to_number(span_take(&name, 3), 999, &ms));
    REQUIRE(span_take_prefix(&name, SPAN("Z-")) && name.len && span_all(name, ascii_is_alnum));
    *started = timegm(&parts) * CLOCK_SECOND + (int64_t)ms;
    *instance = name;
    return true;
}

char *chain_file_path(const char *directory, const char *name, uint64_t file)
{
    return mem_format("%s/%s.%06" PRIu64 CHAIN_FILE_SUFFIX, directory, name, file);
}

char *chain_seal_path(const char *directory, const char *name)
{
    return mem_format("%s/%s" CHAIN_SEAL_SUFFIX, directory, name);
}

char *chain_marker_path(const char *directory, const char *name)
{
    return mem_format("%s/%s" CHAIN_MARKER_SUFFIX, directory, name);
}

static struct span hash_span(const struct chain_hash *hash)
{
    return span_make(hash->bytes, sizeof hash->bytes);
}

/* Moves `head` on over `body`, and writes it as HASH_DIGITS digits. */
static void advance(struct chain_hash *head, struct span body, char *digits)
{
    SHA256_CTX context;
    SHA256_Init(&context);
    SHA256_Update(&context, head->bytes, sizeof head->bytes);
    SHA256_Update(&context, body.ptr, body.len);
    SHA256_Final((unsigned char *)head->bytes, &context);
    for (size_t i = 0; i < sizeof head->bytes; i++) {
        unsigned char byte = (unsigned char)head->bytes[i];
        digits[2 * i] = hex_digit(byte >> 4);
        digits[2 * i + 1] = hex_digit(byte);
    }
}

/* Takes `open`, `len` bytes and `close` from the end of `text`. */
static bool take_last_field(struct span *text, struct span open, size_t len, struct span close,
                            struct span *value)
{
    size_t whole = open.len + len + close.len;
    REQUIRE(text->len >= whole);
    struct span field = span_skip(*text, text->len - whole);
    REQUIRE(span_take_prefix(&field, open));
    *value = span_take(&field, len);
    text->len -= whole;
    return span_equal(field, close);
}

static void add_message(struct buf *out, const char *purpose, struct span context, struct span body)
{
    buf_add_text(out, purpose);
    buf_add(out, context);
    buf_add(out, body);
}

/* OpenSSL's copy of the key, on the ordinary heap, lasts only as long as one use. */
static EVP_PKEY *load_private(const struct chain_key *key)
{
    return mem_check(
        EVP_PKEY_new_raw_private_key(EVP_PKEY_ED25519, NULL, key->bytes, sizeof key->bytes));
}

static void sign(struct buf *out, const char *purpose, struct span context,
                 const struct chain_key *private_key)
{
    AUTO_BUF struct buf message = {0};
    add_message(&message, purpose, context, buf_span(out));

    unsigned char signature[SIGNATURE_SIZE];
    size_t len = sizeof signature;
    EVP_PKEY *key = load_private(private_key);
    EVP_MD_CTX *signer = mem_check(EVP_MD_CTX_new());
    if (EVP_DigestSignInit(signer, NULL, NULL, NULL, key) != 1 ||
        EVP_DigestSign(signer, signature, &len, (const unsigned char *)buf_bytes(&message),
                       buf_len(&message)) != 1)
        log_fatal("cannot sign the audit log: OpenSSL refuses Ed25519");
    EVP_MD_CTX_free(signer);
    EVP_PKEY_free(key);

    buf_add(out, SPAN(SIGNATURE_OPEN));
    hex_encode(out, span_make(signature, len));
    buf_add_byte(out, '"');
}

static bool is_signed(struct span body, const char *purpose, struct span context,
                      const struct chain_key *public_key)
{
    AUTO_BUF struct buf signature = {0}, canonical = {0}, message = {0};
    struct span digits;
    REQUIRE(take_last_field(&body, SPAN(SIGNATURE_OPEN), 2 * SIGNATURE_SIZE, SPAN("\""), &digits));
    REQUIRE(hex_decode(&signature, digits));
    /* No signature covers these digits, so upper case is refused: no byte may change unseen. */
    hex_encode(&canonical, buf_span(&signature));
    REQUIRE(span_equal(buf_span(&canonical), digits));
    add_message(&message, purpose, context, body);

    EVP_PKEY *key = EVP_PKEY_new_raw_public_key(EVP_PKEY_ED25519, NULL, public_key->bytes,
                                                sizeof public_key->bytes);
    EVP_MD_CTX *verifier = mem_check(EVP_MD_CTX_new());
    bool good =
        key && EVP_DigestVerifyInit(verifier, NULL, NULL, NULL, key) == 1 &&
        EVP_DigestVerify(verifier, (const unsigned char *)buf_bytes(&signature), SIGNATURE_SIZE,
                         (const unsigned char *)buf_bytes(&message), buf_len(&message)) == 1;
    EVP_MD_CTX_free(verifier);
    EVP_PKEY_free(key);
    return good;
}

void chain_begin_line(struct buf *out, const char *event)
{
    buf_add(out, SPAN(TIME_OPEN));
    clock_format(out, clock_wall());
    buf_add(out, SPAN(EVENT_OPEN));
    buf_add_text(out, event);
    buf_add_byte(out, '"');
}

void chain_add_policy(struct buf *out, const char *path)
{
    buf_add(out, SPAN(",\"policy\":"));
    if (path)
        text_add_json(out, span_of(path));
    else
        buf_add(out, SPAN("null"));
}

void chain_sign_line(struct buf *out, const struct chain_hash *previous,
                     const struct chain_key *private_key)
{
    sign(out, FOR_CHECKPOINT, hash_span(previous), private_key);
}

void chain_end_line(struct buf *out)
{
    buf_add(out, SPAN(HASH_OPEN));
    memset(buf_reserve(out, HASH_DIGITS), '0', HASH_DIGITS);
    buf_commit(out, HASH_DIGITS);
    buf_add(out, SPAN(HASH_CLOSE "\n"));
}

uint64_t chain_link_lines(struct buf *lines, struct chain_hash *head)
{
    uint64_t count = 0;
    for (struct span rest = buf_span(lines); rest.len; count++) {
        char *line = buf_bytes(lines) + buf_len(lines) - rest.len;
        size_t body = span_take_until(&rest, '\n').len - strlen(HASH_OPEN HASH_CLOSE) - HASH_DIGITS;
        advance(head, span_make(line, body), line + body + strlen(HASH_OPEN));
    }
    return count;
}

bool chain_parse_line(struct span text, struct chain_line *line)
{
    REQUIRE(take_last_field(&text, SPAN(HASH_OPEN), HASH_DIGITS, SPAN(HASH_CLOSE), &line->hash));
    line->body = text;
    REQUIRE(span_take_prefix(&text, SPAN(TIME_OPEN)));
    line->time = span_take(&text, span_find(text, '"'));
    REQUIRE(span_take_prefix(&text, SPAN(EVENT_OPEN)));
    line->event = span_take(&text, span_find(text, '"'));
    return text.len > 0;
}

bool chain_parse_hash(struct span text, struct chain_hash *hash)
{
    AUTO_BUF struct buf bytes = {0};
    REQUIRE(text.len == HASH_DIGITS && hex_decode(&bytes, text));
    memcpy(hash->bytes, buf_bytes(&bytes), sizeof hash->bytes);
    return true;
}

bool chain_follow(const struct chain_line *line, struct chain_hash *head)
{
    char digits[HASH_DIGITS];
    advance(head, line->body, digits);
    return span_equal(line->hash, span_make(digits, sizeof digits));
}

bool chain_is_signed(const struct chain_line *line, const struct chain_hash *previous,
                     const struct chain_key *public_key)
{
    return is_signed(line->body, FOR_CHECKPOINT, hash_span(previous), public_key);
}

static void add_seal_start(struct buf *out, const char *name)
{
    buf_printf(out, "{\"version\":%d,\"chain\":\"%s\"", CHAIN_VERSION, name);
}

void chain_format_seal(struct buf *out, const char *name, const struct chain_seal *seal,
                       const struct chain_key *private_key)
{
    add_seal_start(out, name);
    buf_printf(out, ",\"file\":%*" PRIu64 ",\"line\":%*" PRIu64 HASH_OPEN, SEAL_NUMBER_WIDTH,
               seal->file, SEAL_NUMBER_WIDTH, seal->line);
    hex_encode(out, hash_span(&seal->hash));
    buf_add_byte(out, '"');
    sign(out, FOR_SEAL, SPAN(""), private_key);
    buf_add(out, SPAN("}\n"));
}

static bool take_seal_number(struct span *text, struct span key, uint64_t *number)
{
    return span_take_prefix(text, key) &&
           span_to_number(span_trim(span_take(text, SEAL_NUMBER_WIDTH)), UINT64_MAX, number);
}

/* Checks the signature of a seal or a prune marker, and leaves `text` at its own fields. */
static bool open_signed(struct span *text, const char *purpose, const char *name,
                        const struct chain_key *public_key)
{
    AUTO_BUF struct buf start = {0};
    add_seal_start(&start, name);

    REQUIRE(span_drop_suffix(text, SPAN("}\n")));
    return is_signed(*text, purpose, SPAN(""), public_key) &&
           span_take_prefix(text, buf_span(&start));
}

bool chain_parse_seal(struct span text, const char *name, const struct chain_key *public_key,
                      struct chain_seal *seal)
{
    return open_signed(&text, FOR_SEAL, name, public_key) &&
           take_seal_number(&text, SPAN(",\"file\":"), &seal->file) &&
           take_seal_number(&text, SPAN(",\"line\":"), &seal->line) &&
           span_take_prefix(&text, SPAN(HASH_OPEN)) &&
           chain_parse_hash(span_take(&text, HASH_DIGITS), &seal->hash);
}

struct span chain_take_seal(struct span *contents)
{
    return span_take(contents, span_find(*contents, '\n') + 1);
}

bool chain_seal_is_held(int fd)
{
    struct flock lock = {.l_type = F_RDLCK};
    return fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

void chain_format_marker(struct buf *out, const char *name, uint64_t last,
                         const struct chain_key *private_key)
{
    add_seal_start(out, name);
    buf_printf(out, ",\"last\":%" PRIu64, last);
    sign(out, FOR_MARKER, SPAN(""), private_key);
    buf_add(out, SPAN("}\n"));
}

bool chain_parse_marker(struct span text, const char *name, const struct chain_key *public_key,
                        uint64_t *last)
{
    return open_signed(&text, FOR_MARKER, name, public_key) &&
           span_take_prefix(&text, SPAN(",\"last\":")) &&
           span_to_number(span_take_until(&text, ','), UINT32_MAX, last);
}

void chain_format_key(struct buf *out, enum chain_half half, const struct chain_key *key)
{
    AUTO_BUF struct buf der = {0};
    buf_add(&der, key_forms[half].der);
    buf_add(&der, span_make(key->bytes, sizeof key->bytes));
    buf_printf(out, "-----BEGIN %s-----\n", key_forms[half].label);
    base64_encode(out, buf_span(&der));
    buf_printf(out, "\n-----END %s-----\n", key_forms[half].label);
}

/* OpenSSL's own decoders take milliseconds to set up, and this is on the path of start-up. */
static bool parse_key(struct span text, enum chain_half half, struct chain_key *key)
{
    AUTO_BUF struct buf decoded = {0};
    span_take(&text, span_search(text, SPAN("-----BEGIN ")));
    span_take_until(&text, '\n');
    struct span line = span_take_until(&text, '\n');
    REQUIRE(base64_decode(&decoded, span_take_until(&line, '\r')));

    struct span der = buf_span(&decoded);
    REQUIRE(span_take_prefix(&der, key_forms[half].der) && der.len == sizeof key->bytes);
    memcpy(key->bytes, der.ptr, der.len);
    return true;
}

bool chain_read_key(const char *path, enum chain_half half, struct chain_key *key,
                    struct error *err)
{
    AUTO_BUF struct buf text = {0};
    TRY(file_read(path, KEY_FILE_MAX, &text, err));
    return parse_key(buf_span(&text), half, key) ||
           FAIL(err, "%s is not an Ed25519 %s in PEM", path, key_forms[half].label);
}

struct chain_key chain_public_key(const struct chain_key *private_key)
{
    struct chain_key public_key;
    size_t len = sizeof public_key.bytes;
    EVP_PKEY *key = load_private(private_key);
    if (EVP_PKEY_get_raw_public_key(key, public_key.bytes, &len) != 1)
        log_fatal("cannot use the audit key: OpenSSL refuses Ed25519");
    EVP_PKEY_free(key);
    return public_key;
}
