/* The HTTP/1.1 codec: one stream at a time, on either side. */
#pragma once

#include "proxy/codec/codec.h"

struct codec *http1_new(struct transport *transport, enum codec_side side);
