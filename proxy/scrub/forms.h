/*
 * The forms in which a secret can come back. A form is a fixed string; the percent and JSON forms
 * are not listed, because encoders differ in what they escape, and are instead read as they come.
 */
#pragma once

#include "common/buf.h"

struct form {
    struct buf text;
    uint64_t secret; /* its id, which the caller of forms_make fills in */
    bool is_encoded; /* in hex or base64 */
    /* Base64: the character before, and the one after, also hold bits of the secret. */
    bool shares_first, shares_last;
    uint8_t padding; /* how many '=' may follow */
    bool may_be_escaped;
};

/* The secret, with '+' for spaces, in hex twice, and in base64 three ways in two alphabets. */
#define FORMS_MAX 10

/* Returns how many it made; forms that come out the same are made once. The caller frees them. */
size_t forms_make(struct form forms[FORMS_MAX], struct span secret);

/*
 * The length of `form` at the start of `text`, or 0 if it is not there. `escape` is '%' or '\\' to
 * read escapes of that kind, or '\0' for none. Its time tells only how many whole pieces agree.
 */
size_t form_match_escaped(const struct form *form, struct span text, char escape);

/* How much of `text`, which follows a match, still belongs to it. */
size_t form_tail(const struct form *form, struct span text);

bool form_is_base64_char(char c);
