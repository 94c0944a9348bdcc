/* Headers that do not pass the proxy, though they are valid. */
#pragma once

#include "proxy/codec/head.h"

/* A cookie could be someone else's key. One that holds a token for injection stays. */
void strip_cookies(struct head *request);

void strip_response_headers(struct head *response, bool strips_cookies);
