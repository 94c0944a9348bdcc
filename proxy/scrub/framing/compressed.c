#include "proxy/scrub/framing/compressed.h"

#include <openssl/sha.h>

#include "ipc/message.h"
#include "proxy/filter/inflater.h"
#include "proxy/scrub/framing/range.h"

#define CODINGS_MAX 3
/* With a declared length, the head waits for this much, so a small body is refused whole. */
#define CHECKED_BEFORE_HEAD MIB
/* The most compressed bytes that may wait to be checked. A zstd block is at most 128 KiB. */
#define WAITING_MAX (32 * MIB)
/* Against decompression bombs: a body may decode to the base plus the ratio times its own size. */
#define DECODED_BASE_MAX (UINT64_C(16) << 30)
#define DECODED_RATIO_MAX 1000
#define PIECE_SIZE (32 * KIB)
#define CLEAN_PREFIXES_MAX 256

/* The first `encoded` bytes of the body reveal no more than its first `decoded` bytes of text. */
struct decode_checkpoint {
    uint64_t encoded, decoded;
};

/*
 * A cache of how much of a stored object has been found free of secrets. Without it, each range of
 * a download in parts would be fetched and decoded again from the object's start.
 */
struct clean_prefix {
    unsigned char key[SHA256_DIGEST_LENGTH];
    uint64_t version; /* scrub_set_version at the time */
    uint64_t length;
};

static struct clean_prefix clean_prefixes[CLEAN_PREFIXES_MAX];

struct compressed {
    struct filter decode, restore;
    const struct head *request;
    struct scrubbing *scrubbing;
    bool is_inspected;

    enum {
        BODY_PLAIN,
        BODY_DECODED,
        BODY_CLEAN, /* compressed, but known to hold none of the secrets of `prefix.version` */
    } mode;
    bool wants_start, is_from_start;
    bool is_partial;   /* the body is a range, so it may end in the middle of a member */
    bool is_cacheable; /* `prefix.key` is set */
    struct clean_prefix prefix;
    uint64_t additions; /* scrub_set_additions when the version was last checked */

    struct inflater layers[CODINGS_MAX]; /* the outermost first */
    size_t layer_count;
    struct buf decoded;
    struct decode_checkpoint latest, next; /* the restoring filter waits for `next` to be checked */
    uint64_t decoded_count, checked_count;

    struct buf waiting; /* the encoded bytes from offset `released` on */
    uint64_t released, releasable;
    struct charge charge;
    int64_t length;        /* as declared */
    struct part head, end; /* each is PART_NONE unless it waits */
};

static struct part fail(const char *why)
{
    return part_error(REFUSAL_UPSTREAM_FAILED, why);
}

/* The rest of IANA's registry, and common compressors. Any other name is read as plain text. */
static bool is_undecodable(struct span name)
{
    static const struct span names[] = {
        SPAN_INIT("aes128gcm"), SPAN_INIT("brotli"),     SPAN_INIT("bzip2"),
        SPAN_INIT("compress"),  SPAN_INIT("dcb"),        SPAN_INIT("dcz"),
        SPAN_INIT("exi"),       SPAN_INIT("gz"),         SPAN_INIT("lz4"),
        SPAN_INIT("lzma"),      SPAN_INIT("sdch"),       SPAN_INIT("pack200-gzip"),
        SPAN_INIT("snappy"),    SPAN_INIT("x-compress"), SPAN_INIT("xz"),
        SPAN_INIT("zlib"),
    };
    return SPAN_IS_LISTED(name, names);
}

/* Fills the layers. False if the body has a coding that cannot be undone, or too many. */
static bool read_codings(struct compressed *self, const struct head *head)
{
    enum coding codings[CODINGS_MAX];
    size_t count = 0;
    for (size_t i = 0; i < head->field_count; i++) {
        if (!span_equal_nocase(head->fields[i].name, SPAN("content-encoding")))
            continue;
        for (struct span list = head->fields[i].value; list.len;) {
            struct span name = span_trim(span_take_until(&list, ','));
            enum coding coding = inflater_coding_named(name);
            REQUIRE(!is_undecodable(name) && (coding == CODING_NONE || count < CODINGS_MAX));
            if (coding != CODING_NONE)
                codings[count++] = coding;
        }
    }
    for (self->layer_count = 0; count; self->layer_count++)
        self->layers[self->layer_count] = (struct inflater){codings[--count], .passes_plain = true};
    return true;
}

static void add_values(struct buf *out, const struct head *head, struct span name)
{
    for (size_t i = 0; i < head->field_count; i++) {
        if (span_equal_nocase(head->fields[i].name, name))
            buf_printf(out, "%.*s\n", SPAN_ARGS(head->fields[i].value));
    }
    buf_add_byte(out, '\n');
}

/* RFC 9110 8.8.3: one URL and one strong entity tag mean the same bytes. */
static bool make_key(struct compressed *self, const struct head *head, uint64_t size)
{
    const struct field *tag = head_find(head, SPAN("etag"));
    REQUIRE(tag && !span_starts_with(tag->value, SPAN("W/")));

    AUTO_BUF struct buf text = {0};
    buf_printf(&text, "%s %.*s %.*s %ju\n", self->scrubbing->scope.host->name,
               SPAN_ARGS(self->request->authority), SPAN_ARGS(self->request->target),
               (uintmax_t)size);
    add_values(&text, head, SPAN("etag"));
    add_values(&text, head, SPAN("content-encoding"));
    SHA256((const unsigned char *)buf_bytes(&text), buf_len(&text), self->prefix.key);
    return true;
}

/* This body's entry in the cache, or NULL. With `may_evict`, it takes the slot if it has none. */
static struct clean_prefix *find_prefix(const struct compressed *self, bool may_evict)
{
    struct clean_prefix *found = &clean_prefixes[self->prefix.key[0] % CLEAN_PREFIXES_MAX];
    if (memcmp(found->key, self->prefix.key, sizeof found->key) == 0 &&
        found->version == self->prefix.version)
        return found;
    if (may_evict)
        *found = self->prefix;
    return may_evict ? found : NULL;
}

/* filter_grpc would inflate such messages, and so change the length of the text. */
static bool has_compressed_messages(const struct head *head)
{
    for (size_t i = 0; i < head->field_count; i++) {
        const struct field *field = &head->fields[i];
        if ((span_equal_nocase(field->name, SPAN("grpc-encoding")) ||
             span_equal_nocase(field->name, SPAN("connect-content-encoding"))) &&
            !span_equal_nocase(field->value, SPAN("identity")))
            return true;
    }
    return false;
}

/* Chooses the mode. Returns the head, or an error if the body cannot be checked (P7). */
static struct part read_head(struct compressed *self, struct part part)
{
    struct head *head = part.head;
    if (!head->has_body || head->upgrade.len || !head_find(head, SPAN("content-encoding")))
        return part;
    bool is_known = read_codings(self, head);
    head->is_decoded = true;
    if (is_known && self->layer_count == 0)
        return part;

    struct content_range range = {0};
    bool has_range = head->status == 206 && range_read_content(head, &range);
    bool is_only_scrubbed = self->scrubbing && !self->is_inspected && !head_is_grpc_framed(head);
    if (self->scrubbing) {
        self->additions = scrub_set_additions(self->scrubbing->scope.set);
        self->prefix.version = scrub_set_version(self->scrubbing->scope);
    }
    self->is_cacheable = is_only_scrubbed && has_range && make_key(self, head, range.size);
    const struct clean_prefix *prefix = self->is_cacheable ? find_prefix(self, false) : NULL;
    if (is_only_scrubbed && (!self->prefix.version || (prefix && range.last < prefix->length))) {
        self->mode = BODY_CLEAN;
        return part;
    }

    if (!is_known || has_compressed_messages(head))
        return filter_reject(part, REFUSAL_UPSTREAM_FAILED,
                             "the body is compressed in a way that cannot be checked; only gzip, "
                             "deflate, br and zstd can");
    self->is_partial = head->status == 206 && !(has_range && range_is_whole(&range));
    if (self->is_partial && !(self->is_from_start && has_range && range.first == 0)) {
        self->wants_start = !self->is_from_start;
        return filter_reject(
            part, REFUSAL_UPSTREAM_FAILED,
            "it is part of a compressed body, which can be checked only from its start");
    }
    self->mode = BODY_DECODED;
    self->length = head->length;
    head->length = HEAD_NO_LENGTH;
    return part;
}

static bool has_gained_a_secret(struct compressed *self)
{
    REQUIRE(self->additions != scrub_set_additions(self->scrubbing->scope.set));
    self->additions = scrub_set_additions(self->scrubbing->scope.set);
    return scrub_set_version(self->scrubbing->scope) > self->prefix.version;
}

static bool charge(struct compressed *self, struct part *error)
{
    size_t size = self->waiting.dirty;
    for (size_t i = 0; i < self->layer_count; i++)
        size += self->layers[i].memory + self->layers[i].in.dirty;
    return filter_charge(&self->decode, &self->charge, size, error);
}

/* A checkpoint needs every inner layer to have passed on all that it was given. */
static void update_checkpoint(struct compressed *self)
{
    for (size_t i = 1; i < self->layer_count; i++) {
        const struct inflater *inner = &self->layers[i];
        if (inflater_has_work(inner) || inner->flushed < inner->consumed)
            return;
    }
    if (self->layers[0].flushed > self->latest.encoded)
        self->latest = (struct decode_checkpoint){self->layers[0].flushed, self->decoded_count};
}

/* The innermost layer goes first, so that none piles up. Returns PART_WAIT if all need input. */
static struct part decode_some(struct compressed *self)
{
    size_t count = self->layer_count;
    while (count && !inflater_has_work(&self->layers[count - 1]))
        count--;
    if (count == 0)
        return PART_WAIT;

    struct part error;
    struct inflater *layer = &self->layers[count - 1];
    buf_truncate(&self->decoded, 0);
    if (!inflater_step(layer, count < self->layer_count ? &layer[1].in : &self->decoded))
        return fail("the compressed body is damaged");
    self->decoded_count += buf_len(&self->decoded);
    if (MAX(self->decoded_count, layer->consumed) >
        DECODED_BASE_MAX + DECODED_RATIO_MAX * self->layers[0].consumed)
        return fail("the compressed body grows past 16 GiB and 1,000 times its size");
    update_checkpoint(self);
    if (!charge(self, &error))
        return error;
    return part_data(buf_span(&self->decoded));
}

static bool is_cut_short(const struct compressed *self)
{
    for (size_t i = 0; i < self->layer_count; i++) {
        /* A few stray bytes after a member, too few for a secret, may look like another's start. */
        const struct inflater *layer = &self->layers[i];
        bool is_stray = layer->flushed && !layer->has_output && layer->retained < SECRET_LENGTH_MIN;
        if (layer->is_in_member && !is_stray)
            return true;
    }
    return false;
}

static struct part read_decoded(struct filter *filter)
{
    struct compressed *self = CONTAINER_OF(filter, struct compressed, decode);
    struct part part = self->mode == BODY_DECODED ? decode_some(self) : PART_WAIT;
    if (part.kind != PART_NONE)
        return part;

    part = filter_read(filter->below);
    if (part.kind == PART_HEAD)
        return read_head(self, part);
    if (part.kind == PART_DATA && self->mode == BODY_CLEAN && has_gained_a_secret(self))
        return fail("a new secret came into use during this compressed body; ask for it again");
    if (self->mode != BODY_DECODED)
        return part;
    /*
     * P1: the filters above take the end of a range for the end of the text, and so pass bytes that
     * may be the start of a secret. Drop the checkpoints that those bytes would reach.
     */
    if (part.kind == PART_END && self->is_partial)
        self->next = self->latest = (struct decode_checkpoint){self->releasable};
    else if (part.kind == PART_END && is_cut_short(self))
        return filter_reject(part, REFUSAL_UPSTREAM_FAILED, "the compressed body is cut short");
    if (part.kind != PART_DATA)
        return part;

    buf_add(&self->waiting, part.data);
    buf_add(&self->layers[0].in, part.data);
    if (buf_len(&self->waiting) > WAITING_MAX)
        return fail("32 MiB of the compressed body have come and cannot yet be checked");
    return PART_AGAIN;
}

/* Makes more bytes releasable. P1: false if they hold a plain secret, as gzip's header can. */
static bool clear_up_to(struct compressed *self, uint64_t end)
{
    struct scrub_matches found = {0};
    struct span text = span_skip(buf_span(&self->waiting), self->releasable - self->released);
    if (self->scrubbing && end > self->releasable)
        scrub_set_find(self->scrubbing->scope, text, end - self->releasable, &found);
    mem_free(found.items);
    REQUIRE(found.count == 0);

    self->releasable = end;
    if (self->is_cacheable) {
        struct clean_prefix *prefix = find_prefix(self, true);
        prefix->length = MAX(prefix->length, end);
    }
    return true;
}

/* P1: encoded bytes go on only when all that they decode to has passed every check. */
static bool clear_checked_bytes(struct compressed *self)
{
    REQUIRE(!self->scrubbing || !self->scrubbing->has_changed_body);
    if (self->end.kind && !self->is_partial)
        return clear_up_to(self, self->released + buf_len(&self->waiting));
    /* `next`, and then `latest` too if its text has also been checked. */
    for (int turn = 0; turn < 2 && self->next.decoded <= self->checked_count; turn++) {
        REQUIRE(clear_up_to(self, self->next.encoded));
        self->next = self->latest;
    }
    return true;
}

/* Returns PART_WAIT if nothing may go yet. */
static struct part release(struct compressed *self)
{
    if (self->head.kind) {
        bool waits = self->length != HEAD_NO_LENGTH && self->releasable < CHECKED_BEFORE_HEAD;
        return waits && !self->end.kind ? PART_WAIT : part_take(&self->head);
    }
    /* With its last byte, a client would take the body for whole before the checks have ended. */
    bool keeps_last =
        !self->end.kind && self->length > 0 && self->releasable >= (uint64_t)self->length;
    struct span piece =
        buf_take(&self->waiting, MIN(self->releasable - keeps_last - self->released, PIECE_SIZE));
    self->released += piece.len;
    return piece.len ? part_data(piece) : part_take(&self->end);
}

static struct part read_restored(struct filter *filter)
{
    struct compressed *self = CONTAINER_OF(filter, struct compressed, restore);
    struct part part = self->mode == BODY_DECODED ? release(self) : PART_WAIT;
    if (part.kind != PART_NONE)
        return part;

    part = filter_read(filter->below);
    if (self->mode != BODY_DECODED || part.kind == PART_ERROR ||
        (part.kind == PART_HEAD && head_is_interim(part.head)))
        return part;
    if (part.kind == PART_HEAD) {
        part.head->length = self->length;
        self->head = part;
    } else if (part.kind == PART_END) {
        self->end = part;
    }
    self->checked_count += part.data.len;
    if (!clear_checked_bytes(self))
        return part_error(
            REFUSAL_SECRET_IN_RESPONSE,
            "its body holds a secret, which cannot be scrubbed from compressed bytes");
    return part.kind == PART_NONE ? release(self) : PART_AGAIN;
}

static void free_restore(struct filter *filter)
{
    struct compressed *self = CONTAINER_OF(filter, struct compressed, restore);
    head_free(self->head.head);
    head_free(self->end.head);
}

static void free_decode(struct filter *filter)
{
    struct compressed *self = CONTAINER_OF(filter, struct compressed, decode);
    for (size_t i = 0; i < self->layer_count; i++)
        inflater_free(&self->layers[i]);
    buf_free(&self->decoded);
    buf_free(&self->waiting);
    memory_release(&self->charge);
    mem_free(self);
}

struct compressed *compressed_new(const struct head *request, struct scrubbing *scrubbing,
                                  bool is_inspected)
{
    struct compressed *self = NEW(struct compressed);
    self->request = request;
    self->scrubbing = scrubbing;
    self->is_inspected = is_inspected;
    return self;
}

struct filter *compressed_decode(struct compressed *self, struct filter *below)
{
    self->decode = (struct filter){below, read_decoded, free_decode};
    return &self->decode;
}

struct filter *compressed_restore(struct compressed *self, struct filter *below)
{
    self->restore = (struct filter){below, read_restored, free_restore};
    return &self->restore;
}

bool compressed_wants_start(struct compressed *self)
{
    REQUIRE(self->wants_start);
    self->wants_start = false;
    self->is_from_start = true;
    return true;
}
