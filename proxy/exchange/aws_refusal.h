/* A refusal in the form of an AWS service's own errors, the only form that its clients can read. */
#pragma once

#include "common/buf.h"
#include "proxy/codec/head.h"

enum aws_protocol {
    AWS_NONE, /* the request has no signature of version 4 */
    AWS_S3,
    AWS_EC2,
    AWS_QUERY, /* and the other services that answer in XML */
    AWS_CBOR,
    AWS_JSON,
};

enum aws_protocol aws_protocol_of(const struct head *request);

/*
 * Adds the headers to `response`, and makes the body. For AWS_JSON it makes none and gives false,
 * because those clients take any JSON object with `__type` and `message`. `request_id` may be NULL.
 */
bool aws_add_refusal(struct head *response, struct buf *body, enum aws_protocol protocol,
                     const char *code, const char *message, const char *request_id);
