#include "proxy/scrub/framing/compressed.h"

#include <openssl/sha.h>

#include "proxy/filter/budget.h"
#include "proxy/filter/inflater.h"
#include "proxy/scrub/framing/range.h"

#define CODINGS_MAX 3
/* So much of a body of a declared length is checked before its head goes, to refuse it whole. */
#define HEAD_WAITS_FOR MIB
/* Compressed bytes that wait to be cleared. A zstd block, the largest unit, is 128 KiB. */
#define WAITING_MAX (32 * MIB)
/* A body may decode to this much, and to so many times its own size beyond that. */
#define DECODED_FREE (UINT64_C(16) << 30)
#define DECODED_RATIO_MAX 1000
#define PIECE_SIZE (32 * KIB)
#define CLEAN_OBJECTS_MAX 256

/* The first `encoded` bytes of the body hold no more than its first `decoded` ones. */
struct checkpoint {
    uint64_t encoded, decoded;
};

/* How much of a stored body has been found clean, so that its ranges need no decoding. */
struct clean_object {
    unsigned char key[SHA256_DIGEST_LENGTH];
    uint64_t version; /* of its sender's secrets */
    uint64_t length;
};

static struct clean_object clean_objects[CLEAN_OBJECTS_MAX];

struct compressed {
    struct filter decode, restore;
    const struct head *request;
    struct scrubbing *scrubbing;
    bool is_inspected;

    enum {
        BODY_PLAIN,
        BODY_DECODED,
        BODY_CLEAN, /* compressed, but known to hold none of the secrets of `object.version` */
    } mode;
    bool wants_start, is_from_start;
    bool is_partial;   /* it may end in the middle of a member */
    bool is_an_object; /* it has a key */
    struct clean_object object;
    uint64_t additions; /* as of the last look at the version */

    struct inflater layers[CODINGS_MAX]; /* the outermost first */
    size_t layer_count;
    struct buf decoded;
    struct checkpoint latest, next; /* `next` is the one that restoring waits for */
    uint64_t decoded_count, cleared_count;

    struct buf waiting; /* the encoded bytes from `given` on */
    uint64_t given, givable;
    struct charge charge;
    int64_t length;        /* as declared */
    struct part head, end; /* each is PART_NONE unless it waits */
};

static const struct part nothing_yet = {.kind = PART_DATA};

static struct part fail(const char *why)
{
    return part_error(REFUSAL_UPSTREAM_FAILED, why);
}

/* The rest of IANA's registry, and compressors that people name. Other labels hide nothing. */
static bool is_undecodable(struct span name)
{
    static const char *const names[] = {
        "aes128gcm", "brotli", "bzip2", "compress",     "dcb",    "dcz",        "exi", "gz",
        "lz4",       "lzma",   "sdch",  "pack200-gzip", "snappy", "x-compress", "xz",  "zlib",
    };
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (span_equal_nocase(name, span_of(names[i])))
            return true;
    }
    return false;
}

/* Fills the layers, and is false if they are not all that the body needs. */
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
    buf_printf(&text, "%s %.*s %.*s %ju\n", self->scrubbing->sender.host->name,
               SPAN_ARGS(self->request->authority), SPAN_ARGS(self->request->target),
               (uintmax_t)size);
    add_values(&text, head, SPAN("etag"));
    add_values(&text, head, SPAN("content-encoding"));
    SHA256((const unsigned char *)buf_bytes(&text), buf_len(&text), self->object.key);
    return true;
}

/* What is known of this body. With `claims`, another body's entry makes way for it. */
static struct clean_object *find_object(const struct compressed *self, bool slots)
{
    struct clean_object *found = &clean_objects[self->object.key[0] % CLEAN_OBJECTS_MAX];
    if (memcmp(found->key, self->object.key, sizeof found->key) == 0 &&
        found->version == self->object.version)
        return found;
    if (slots)
        *found = self->object;
    return slots ? found : NULL;
}

/* filter_grpc would inflate them, and so change the text's length. */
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

/* Chooses the mode. Returns NULL, or why the body cannot be checked. */
static const char *read_head(struct compressed *self, struct head *head)
{
    if (!head->has_body || head->upgrade.len || !head_find(head, SPAN("content-encoding")))
        return NULL;
    bool is_known = read_codings(self, head);
    head->is_decoded = true;
    if (is_known && self->layer_count == 0)
        return NULL;

    struct content_range range = {0};
    bool has_range = head->status == 206 && range_read_content(head, &range);
    bool is_only_scrubbed = self->scrubbing && !self->is_inspected && !head_is_grpc_framed(head);
    if (self->scrubbing) {
        self->additions = scrub_set_additions();
        self->object.version = scrub_set_version(self->scrubbing->sender);
    }
    self->is_an_object = is_only_scrubbed && has_range && make_key(self, head, range.size);
    const struct clean_object *object = self->is_an_object ? find_object(self, false) : NULL;
    if (is_only_scrubbed && (!self->object.version || (object && range.last < object->length))) {
        self->mode = BODY_CLEAN;
        return NULL;
    }

    if (!is_known || has_compressed_messages(head))
        return "the body is compressed in a way that cannot be checked; only gzip, deflate, br "
               "and zstd can";
    self->is_partial = head->status == 206 && !(has_range && range_is_whole(&range));
    if (self->is_partial && !(self->is_from_start && has_range && range.first == 0)) {
        self->wants_start = !self->is_from_start;
        return "it is part of a compressed body, which can be checked only from its start";
    }
    self->mode = BODY_DECODED;
    self->length = head->length;
    head->length = HEAD_NO_LENGTH;
    return NULL;
}

static bool has_gained_a_secret(struct compressed *self)
{
    REQUIRE(self->additions != scrub_set_additions());
    self->additions = scrub_set_additions();
    return scrub_set_version(self->scrubbing->sender) > self->object.version;
}

static bool charge(struct compressed *self, struct part *error)
{
    size_t size = self->waiting.dirty;
    for (size_t i = 0; i < self->layer_count; i++)
        size += self->layers[i].memory + self->layers[i].in.dirty;
    return budget_charge(&self->charge, &self->decode, size, error);
}

static void note_checkpoint(struct compressed *self)
{
    for (size_t i = 1; i < self->layer_count; i++) {
        const struct inflater *inner = &self->layers[i];
        if (inflater_has_work(inner) || inner->settled < inner->taken)
            return;
    }
    if (self->layers[0].settled > self->latest.encoded)
        self->latest = (struct checkpoint){self->layers[0].settled, self->decoded_count};
}

/* The innermost layer goes first, so that none piles up. Gives PART_NONE if all need input. */
static struct part decode_some(struct compressed *self)
{
    size_t count = self->layer_count;
    while (count && !inflater_has_work(&self->layers[count - 1]))
        count--;
    if (count == 0)
        return (struct part){PART_NONE};

    struct part error;
    struct inflater *layer = &self->layers[count - 1];
    buf_truncate(&self->decoded, 0);
    if (!inflater_step(layer, count < self->layer_count ? &layer[1].in : &self->decoded))
        return fail("the compressed body is damaged");
    self->decoded_count += buf_len(&self->decoded);
    if (MAX(self->decoded_count, layer->taken) >
        DECODED_FREE + DECODED_RATIO_MAX * self->layers[0].taken)
        return fail("the compressed body grows past 16 GiB and 1,000 times its size");
    note_checkpoint(self);
    if (!charge(self, &error))
        return error;
    return (struct part){.kind = PART_DATA, .data = buf_span(&self->decoded)};
}

static bool is_cut_short(const struct compressed *self)
{
    for (size_t i = 0; i < self->layer_count; i++) {
        /* A stray byte or two after a member, such as a line break, may look like another's start.
         */
        const struct inflater *layer = &self->layers[i];
        bool is_stray = layer->settled && !layer->has_output && layer->kept < SECRET_LENGTH_MIN;
        if (layer->is_inside && !is_stray)
            return true;
    }
    return false;
}

static struct part read_decoded(struct filter *filter)
{
    struct compressed *self = CONTAINER_OF(filter, struct compressed, decode);
    struct part part = self->mode == BODY_DECODED ? decode_some(self) : (struct part){PART_NONE};
    if (part.kind != PART_NONE)
        return part;

    part = filter_read(filter->below);
    const char *why = part.kind == PART_HEAD ? read_head(self, part.head) : NULL;
    if (why)
        return filter_reject(part, REFUSAL_UPSTREAM_FAILED, why);
    if (part.kind == PART_DATA && self->mode == BODY_CLEAN && has_gained_a_secret(self))
        return fail("a new secret came into use during this compressed body; ask for it again");
    if (self->mode != BODY_DECODED)
        return part;
    /* P1: the checks take this for the text's end, and clear what may be the start of a secret. */
    if (part.kind == PART_END && self->is_partial)
        self->next = self->latest = (struct checkpoint){self->givable};
    else if (part.kind == PART_END && is_cut_short(self))
        return filter_reject(part, REFUSAL_UPSTREAM_FAILED, "the compressed body is cut short");
    if (part.kind != PART_DATA)
        return part;

    buf_add(&self->waiting, part.data);
    buf_add(&self->layers[0].in, part.data);
    if (buf_len(&self->waiting) > WAITING_MAX)
        return fail("32 MiB of the compressed body have come and cannot yet be checked");
    return nothing_yet;
}

/* Marks more as givable. False if it holds a secret that is not compressed, as in a file's name. */
static bool allow(struct compressed *self, uint64_t end)
{
    struct ranges found = {0};
    struct span text = span_skip(buf_span(&self->waiting), self->givable - self->given);
    if (self->scrubbing && end > self->givable)
        scrub_set_find_up_to(self->scrubbing->sender, text, end - self->givable, &found);
    mem_free(found.items);
    REQUIRE(found.count == 0);

    self->givable = end;
    if (self->is_an_object) {
        struct clean_object *object = find_object(self, true);
        object->length = MAX(object->length, end);
    }
    return true;
}

/* P1: encoded bytes go on only when all that they decode to has passed every check. */
static bool follow_checks(struct compressed *self)
{
    REQUIRE(!self->scrubbing || !self->scrubbing->has_changed_body);
    if (self->end.kind && !self->is_partial)
        return allow(self, self->given + buf_len(&self->waiting));
    for (int turn = 0; turn < 2 && self->next.decoded <= self->cleared_count; turn++) {
        REQUIRE(allow(self, self->next.encoded));
        self->next = self->latest;
    }
    return true;
}

/* Gives PART_NONE if nothing may go yet. */
static struct part give(struct compressed *self)
{
    if (self->head.kind) {
        bool waits = self->length != HEAD_NO_LENGTH && self->givable < HEAD_WAITS_FOR;
        return waits && !self->end.kind ? (struct part){PART_NONE} : part_take(&self->head);
    }
    /* With its last byte, a client would take the body for whole before the checks have ended. */
    bool keeps_last =
        !self->end.kind && self->length > 0 && self->givable >= (uint64_t)self->length;
    struct span piece = span_head(buf_span(&self->waiting),
                                  MIN(self->givable - keeps_last - self->given, PIECE_SIZE));
    buf_consume(&self->waiting, piece.len);
    self->given += piece.len;
    return piece.len ? (struct part){.kind = PART_DATA, .data = piece} : part_take(&self->end);
}

static struct part read_restored(struct filter *filter)
{
    struct compressed *self = CONTAINER_OF(filter, struct compressed, restore);
    struct part part = self->mode == BODY_DECODED ? give(self) : (struct part){PART_NONE};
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
    self->cleared_count += part.data.len;
    if (!follow_checks(self))
        return part_error(
            REFUSAL_SECRET_IN_RESPONSE,
            "its body holds a secret, which cannot be scrubbed from compressed bytes");
    return part.kind == PART_NONE ? give(self) : nothing_yet;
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
