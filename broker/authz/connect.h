/*
 * Answers an OPEN: a client's CONNECT, or a captured connection. That opens no connection to any
 * upstream (P3). It only gets the proxy a certificate, and each request inside is judged by itself.
 */
#pragma once

#include "broker/authz/authorize.h"
#include "certs/ca.h"

void connect_answer(struct authz *authz, struct proxy_link *proxy, struct ca *ca,
                    const struct message_open *asked);
