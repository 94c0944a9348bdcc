#include "broker/secrets/store/data_keys.h"

#include "broker/secrets/sources/source.h"
#include "common/clock.h"
#include "common/secret.h"

bool data_keys_prepare(struct data_keys *keys, struct error *err)
{
    if (!keys->secret)
        keys->secret = secure_alloc(sizeof *keys->secret, err);
    return keys->secret != NULL;
}

void data_keys_free(struct data_keys *keys)
{
    secure_free(keys->secret);
    buf_free(&keys->header);
    buf_free(&keys->next_header);
    buf_free(&keys->opening);
}

bool data_keys_fit(const struct data_keys *keys, struct span header)
{
    return span_equal(header, buf_span(&keys->header));
}

void data_keys_take_opened(struct data_keys *keys, struct errand *opened)
{
    if (opened->outcome == ERRAND_REFUSED) {
        explicit_bzero(&keys->secret->present, SEAL_KEY_SIZE);
        buf_free(&keys->header);
    }
    if (opened->outcome != ERRAND_OK)
        return;

    int64_t now = clock_steady();
    memcpy(&keys->secret->present, buf_bytes(&opened->bytes), SEAL_KEY_SIZE);
    buf_clear(&keys->header);
    buf_add(&keys->header, buf_span(&keys->opening));
    keys->fresh_until = now + opened->fresh_for;
    keys->valid_until = now + opened->valid_for;
    keys->grace = opened->grace ?: SOURCE_LOCAL_GRACE;
}

void data_keys_take_made(struct data_keys *keys, struct errand *made)
{
    memcpy(&keys->secret->next, buf_bytes(&made->bytes), SEAL_KEY_SIZE);
    buf_add(&keys->next_header, span_skip(buf_span(&made->bytes), SEAL_KEY_SIZE));
    keys->made_until = clock_steady() + made->fresh_for;
}

void data_keys_drop_next(struct data_keys *keys)
{
    buf_free(&keys->next_header);
    if (keys->secret)
        explicit_bzero(&keys->secret->next, SEAL_KEY_SIZE);
}
