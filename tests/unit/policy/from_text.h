/* Loads a policy that is not on the disk. */
#pragma once

#include "common/encode.h"
#include "policy/file/load.h"

/* `path` names the text in errors and anchors its relative paths. */
static inline struct policy *policy_from_text(struct span text, const char *path, struct error *err)
{
    AUTO_BUF struct buf encoded = {0};
    base64_encode(&encoded, text);
    json_auto_t *files = json_pack("{ss}", path, buf_text(&encoded));
    return policy_load(&(struct load_options){path, .files = files}, err);
}
