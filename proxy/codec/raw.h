/*
 * The codec of an opaque tunnel: one stream whose data is the connection's bytes, and whose end in
 * each direction is a half-close. Towards an upstream, being connected is a 200.
 */
#pragma once

#include "proxy/codec/codec.h"

struct codec *raw_new(struct transport *transport, enum codec_side side);
