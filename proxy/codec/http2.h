/*
 * The HTTP/2 codec (RFC 9113), on nghttp2, on either side. A stream's window opens only as its
 * data is read, so a slow reader holds back only its own stream.
 */
#pragma once

#include "proxy/codec/codec.h"

struct codec *http2_new(struct transport *transport, enum codec_side side);
