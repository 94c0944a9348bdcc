#include "proxy/auth/aws_sign.h"

#include "common/encode.h"
#include "proxy/auth/sigv4_chunks.h"
#include "proxy/filter/hold.h"

/* If the client sends no hash of its body, the body is held in memory to compute one. */
#define UNHASHED_BODY_MAX (32 * MIB)

struct aws_sign {
    struct filter filter;
    const struct auth *auth;
    const struct head *request;
    struct part error; /* why the request cannot be signed */

    /* From the client's own signature and headers. */
    struct span scope, time, signed_names;
    struct buf payload_hash; /* empty until it is known */
    bool has_signed_chunks;

    struct hold hold;
    struct chunks chunks;
    struct buf out;
    struct charge charge; /* for `chunks.in` and `out` */
    struct part end;      /* kept while the last signed bytes go first */
};

static struct aws_sign *of_filter(struct filter *filter)
{
    return CONTAINER_OF(filter, struct aws_sign, filter);
}

static struct sigv4_signer signer_of(const struct aws_sign *self)
{
    return (struct sigv4_signer){secret_reveal(self->auth->secret), self->scope, self->time};
}

/* Gives PART_NONE, or the error for a request that cannot be signed. */
static struct part read_client_signature(struct aws_sign *self)
{
    const struct field *authorization = head_find(self->request, SPAN("authorization"));
    const struct field *time = head_find(self->request, SPAN("x-amz-date"));
    const struct field *hash = head_find(self->request, SPAN("x-amz-content-sha256"));
    struct sigv4_authorization parts;

    if (head_count(self->request, SPAN("authorization")) != 1 ||
        !sigv4_read_authorization(&parts, authorization->value))
        return part_error(REFUSAL_BAD_REQUEST,
                          "a request to be signed needs exactly one Authorization header");
    self->scope = parts.scope;
    self->signed_names = parts.signed_names;
    if (!time || !span_starts_with(time->value, span_take_until(&parts.scope, '/')))
        return part_error(
            REFUSAL_BAD_REQUEST,
            "a request to be signed needs an X-Amz-Date of the day that its signature names");
    self->time = time->value;
    if (!hash)
        return (struct part){.kind = PART_NONE};

    buf_add(&self->payload_hash, hash->value);
    self->has_signed_chunks =
        span_equal(hash->value, SPAN("STREAMING-" SIGV4_ALGORITHM "-PAYLOAD")) ||
        span_equal(hash->value, SPAN("STREAMING-" SIGV4_ALGORITHM "-PAYLOAD-TRAILER"));
    if (self->has_signed_chunks || span_equal(hash->value, SPAN("UNSIGNED-PAYLOAD")) ||
        span_equal(hash->value, SPAN("STREAMING-UNSIGNED-PAYLOAD-TRAILER")) ||
        (hash->value.len == SIGV4_HEX_LENGTH && span_all(hash->value, hex_is_digit)))
        return (struct part){.kind = PART_NONE};
    return part_error(REFUSAL_BAD_REQUEST,
                      "the kind of payload in X-Amz-Content-Sha256, such as a stream of signed "
                      "events, cannot be signed again");
}

/* False until the hash is known; `*part` is then the part to give meanwhile. */
static bool hash_body(struct aws_sign *self, struct part *part)
{
    /* A request for an upgrade has no body, and no end comes before its response. */
    if (self->request->upgrade.len == 0) {
        REQUIRE(hold_fill(&self->hold, self->filter.below, UNHASHED_BODY_MAX, part));
        *part = part_error(REFUSAL_BODY_TOO_LARGE, "a body over 32 MiB can be signed only if the "
                                                   "client sends X-Amz-Content-Sha256");
        REQUIRE(hold_is_whole(&self->hold));
    }
    sigv4_add_hash(&self->payload_hash, buf_span(&self->hold.body));
    return true;
}

bool aws_sign_head(const struct auth *auth, struct filter *filter, struct head *head,
                   struct error *err)
{
    (void)err;
    struct aws_sign *self = of_filter(filter);
    const struct sigv4_signer signer = signer_of(self);
    AUTO_BUF struct buf canonical = {0};
    AUTO_BUF struct buf wanted = {0};
    AUTO_BUF struct buf names = {0};
    AUTO_BUF struct buf digest = {0};
    AUTO_BUF struct buf signature = {0};

    head_remove(head, SPAN("x-amz-security-token"));
    if (secret_length(auth->session_token))
        head_add(head, SPAN("X-Amz-Security-Token"),
                 head_copy_bytes(head, secret_reveal(auth->session_token)))
            ->is_secret = true;
    /* Range is left out, as it always may be: the range filter changes it for each attempt. */
    for (struct span rest = self->signed_names; rest.len;) {
        struct span name = span_take_until(&rest, ';');
        if (!span_equal(name, SPAN("range")))
            buf_printf(&wanted, "%.*s;", SPAN_ARGS(name));
    }
    sigv4_add_canonical(&canonical, &names, head, buf_span(&wanted), sigv4_is_s3(self->scope),
                        buf_span(&self->payload_hash));
    sigv4_add_hash(&digest, buf_span(&canonical));
    sigv4_add_signature(&signature, &signer, "", buf_span(&digest));

    struct span key_id = secret_reveal(auth->key_id);
    AUTO_FREE char *value = mem_format(
        SIGV4_ALGORITHM " Credential=%.*s/%.*s, SignedHeaders=%s, Signature=%s", SPAN_ARGS(key_id),
        SPAN_ARGS(self->scope), buf_text(&names), buf_text(&signature));
    head_remove(head, SPAN("authorization"));
    head_add(head, SPAN("Authorization"), head_copy_bytes(head, span_of(value)))->is_secret = true;

    /* A retry gets the same signature, and replays chunks that are signed already. */
    if (buf_len(&self->chunks.previous) == 0)
        buf_add(&self->chunks.previous, buf_span(&signature));
    return true;
}

static struct part sign_chunks(struct aws_sign *self, struct part part)
{
    const struct sigv4_signer signer = signer_of(self);
    const char *why;

    buf_truncate(&self->out, 0);
    if (part.kind == PART_END) {
        self->end = part;
        why = chunks_finish(&self->chunks, &signer, &self->out);
    } else {
        buf_add(&self->chunks.in, part.data);
        why = chunks_sign(&self->chunks, &signer, &self->out);
    }
    if (!filter_charge(&self->filter, &self->charge, self->chunks.in.size + self->out.size, &part))
        return part;
    return why ? part_error(REFUSAL_BAD_REQUEST, why) : part_data(buf_span(&self->out));
}

static struct part read_part(struct filter *filter)
{
    struct aws_sign *self = of_filter(filter);
    struct part part;

    if (self->error.kind == PART_ERROR)
        return self->error;
    if (buf_len(&self->payload_hash) == 0 && !hash_body(self, &part))
        return part;
    if (self->end.kind == PART_END)
        return (struct part){.kind = PART_END, .head = TAKE(self->end.head)};
    part = hold_release(&self->hold, filter->below);
    bool is_body = part.kind == PART_DATA || part.kind == PART_END;
    /* Before the head is signed, only the empty data of a filter that waits can come. */
    bool is_signed = buf_len(&self->chunks.previous) > 0;
    return self->has_signed_chunks && is_signed && is_body ? sign_chunks(self, part) : part;
}

static void free_filter(struct filter *filter)
{
    struct aws_sign *self = of_filter(filter);
    buf_free(&self->payload_hash);
    hold_free(&self->hold);
    chunks_free(&self->chunks);
    memory_release(&self->charge);
    buf_free(&self->out);
    head_free(self->end.head);
    mem_free(self);
}

struct filter *aws_sign_filter(struct filter *below, const struct auth *auth,
                               const struct head *request)
{
    struct aws_sign *self = NEW(struct aws_sign);
    self->filter = (struct filter){below, read_part, free_filter};
    self->auth = auth;
    self->request = request;
    self->error = read_client_signature(self);
    return &self->filter;
}
