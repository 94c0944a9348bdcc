/*
 * When a signature does not match, S3 quotes the canonical request, with the session token in it,
 * as hex with spaces between the bytes. The scrubber does not know that form, so this filter stars
 * the whole XML element (P1).
 */
#pragma once

#include "proxy/scrub/scrubber.h"

struct filter *filter_aws_error(struct filter *below, struct scrubbing *scrubbing);
