/* The shape of a token: [prefix]pst_ and letters and digits. Only the broker can validate one. */
#pragma once

#include "common/span.h"

#define TOKEN_MARK "pst_"
/* 32 letters and digits hold 190 bits. */
#define TOKEN_RANDOM_LENGTH 32
/* A credential's `prefix` is made of the characters of ascii_is_name_char. */
#define TOKEN_PREFIX_MAX 32

/*
 * The first thing in `text` that is shaped like a token, with its prefix, or an empty span. A token
 * that has lost up to half of its characters counts too, so that it is called invalid and masked.
 */
struct span token_find(struct span text);

/* Turns the random part of every token in `text` into stars, and nothing that follows it. */
void token_mask(char *text, size_t len);
