#include "common/encode.h"
#include "proxy/auth/sigv4_chunks.h"
#include "proxy/filter/budget.h"
#include "proxy/filter/hold.h"

/* Where the client sends no hash of its body, the body is held to compute one. */
#define UNHASHED_BODY_MAX (32 * MIB)

struct sign {
    struct filter filter;
    struct head *head;
    struct {
        struct span key, key_id, session_token;
    } signing; /* its bytes are the head's */
    struct sigv4_signer signer;
    struct span wanted_names, payload_hash;
    const char *objection;

    struct hold hold;
    bool is_signed, has_chunks;
    struct chunks chunks;
    struct buf out;
    struct charge charge; /* of the two buffers of chunks */
    struct part end;
};

/* Returns NULL, or why the request cannot be signed. */
static const char *read_form(struct sign *self)
{
    const struct field *authorization = head_find(self->head, SPAN("authorization"));
    const struct field *time = head_find(self->head, SPAN("x-amz-date"));
    const struct field *hash = head_find(self->head, SPAN("x-amz-content-sha256"));
    struct sigv4_authorization parts;

    if (head_count(self->head, SPAN("authorization")) != 1 ||
        !sigv4_read_authorization(&parts, authorization->value))
        return "a request to be signed needs exactly one Authorization header";
    struct span scope = parts.scope;
    if (!time || !span_starts_with(time->value, span_take_until(&scope, '/')))
        return "a request to be signed needs an X-Amz-Date of the day that its signature names";
    self->signer = (struct sigv4_signer){self->signing.key, parts.scope, time->value};
    self->wanted_names = parts.signed_names;
    if (!hash)
        return NULL;

    self->payload_hash = hash->value;
    self->has_chunks =
        span_equal(hash->value, SPAN("STREAMING-" SIGV4_ALGORITHM "-PAYLOAD")) ||
        span_equal(hash->value, SPAN("STREAMING-" SIGV4_ALGORITHM "-PAYLOAD-TRAILER"));
    if (self->has_chunks || span_equal(hash->value, SPAN("UNSIGNED-PAYLOAD")) ||
        span_equal(hash->value, SPAN("STREAMING-UNSIGNED-PAYLOAD-TRAILER")) ||
        (hash->value.len == SIGV4_HEX_LENGTH && span_all(hash->value, hex_is_digit)))
        return NULL;
    return "the kind of payload in X-Amz-Content-Sha256, such as a stream of signed events, cannot "
           "be signed again";
}

static void sign_head(struct sign *self, struct span payload_hash)
{
    struct head *head = self->head;
    struct buf *signature = &self->chunks.previous;
    AUTO_BUF struct buf canonical = {0};
    AUTO_BUF struct buf wanted = {0};
    AUTO_BUF struct buf names = {0};
    AUTO_BUF struct buf digest = {0};

    head_remove(head, SPAN("x-amz-security-token"));
    if (self->signing.session_token.len)
        head_add(head, SPAN("X-Amz-Security-Token"), self->signing.session_token)->is_secret = true;
    /* Range is not signed, since filter_range may send the request again with another. */
    for (struct span rest = self->wanted_names; rest.len;) {
        struct span name = span_take_until(&rest, ';');
        if (!span_equal(name, SPAN("range")))
            buf_printf(&wanted, "%.*s;", SPAN_ARGS(name));
    }
    sigv4_add_canonical(&canonical, &names, head, buf_span(&wanted),
                        sigv4_is_s3(self->signer.scope), payload_hash);
    sigv4_add_hash(&digest, buf_span(&canonical));
    sigv4_add_signature(signature, &self->signer, "", buf_span(&digest));

    AUTO_FREE char *value =
        mem_format(SIGV4_ALGORITHM " Credential=%.*s/%.*s, SignedHeaders=%s, Signature=%s",
                   SPAN_ARGS(self->signing.key_id), SPAN_ARGS(self->signer.scope), buf_text(&names),
                   buf_text(signature));
    head_remove(head, SPAN("authorization"));
    head_add(head, SPAN("Authorization"), head_copy_bytes(head, span_of(value)))->is_secret = true;
    self->is_signed = true;
}

/* False until the head is signed; `*part` is then what to give meanwhile. */
static bool prepare(struct sign *self, struct part *part)
{
    AUTO_BUF struct buf hash = {0};
    if (self->objection) {
        *part = part_error(REFUSAL_BAD_REQUEST, self->objection);
        return false;
    }
    if (self->payload_hash.len == 0 && self->head->upgrade.len) {
        /* It has no body, and no end comes before its answer. */
        sigv4_add_hash(&hash, SPAN(""));
    } else if (self->payload_hash.len == 0) {
        if (!hold_fill(&self->hold, self->filter.below, UNHASHED_BODY_MAX, part))
            return false;
        if (!hold_is_whole(&self->hold)) {
            *part =
                part_error(REFUSAL_BODY_TOO_LARGE, "a body over 32 MiB can be signed only if the "
                                                   "client sends X-Amz-Content-Sha256");
            return false;
        }
        sigv4_add_hash(&hash, buf_span(&self->hold.body));
    }
    sign_head(self, buf_len(&hash) ? buf_span(&hash) : self->payload_hash);
    return true;
}

static struct part sign_chunks(struct sign *self, struct part part)
{
    const char *why;
    buf_truncate(&self->out, 0);
    if (part.kind == PART_END) {
        self->end = part;
        why = chunks_finish(&self->chunks, &self->signer, &self->out);
    } else {
        buf_add(&self->chunks.in, part.data);
        why = chunks_sign(&self->chunks, &self->signer, &self->out);
    }
    struct part over;
    if (!budget_charge(&self->charge, &self->filter, self->chunks.in.size + self->out.size, &over))
        return over;
    return why ? part_error(REFUSAL_BAD_REQUEST, why)
               : (struct part){.kind = PART_DATA, .data = buf_span(&self->out)};
}

static struct part read_part(struct filter *filter)
{
    struct sign *self = CONTAINER_OF(filter, struct sign, filter);
    struct part part;

    if (!self->is_signed && !prepare(self, &part))
        return part;
    if (self->end.kind == PART_END)
        return (struct part){.kind = PART_END, .head = TAKE(self->end.head)};
    part = hold_release(&self->hold, filter->below);
    bool is_body = part.kind == PART_DATA || part.kind == PART_END;
    return self->has_chunks && is_body ? sign_chunks(self, part) : part;
}

static void free_filter(struct filter *filter)
{
    struct sign *self = CONTAINER_OF(filter, struct sign, filter);
    hold_free(&self->hold);
    chunks_free(&self->chunks);
    memory_release(&self->charge);
    buf_free(&self->out);
    head_free(self->end.head);
    mem_free(self);
}

struct filter *filter_sign(struct filter *below, struct head *request, const struct auth *signing)
{
    struct sign *self = NEW(struct sign);
    self->filter = (struct filter){below, read_part, free_filter};
    self->head = request;
    self->signing.key_id = head_copy_bytes(request, secret_reveal(signing->key_id));
    self->signing.key = head_copy_bytes(request, secret_reveal(signing->secret));
    self->signing.session_token = head_copy_bytes(request, secret_reveal(signing->session_token));
    self->objection = read_form(self);
    return &self->filter;
}
