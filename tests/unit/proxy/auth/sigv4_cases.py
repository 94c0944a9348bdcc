"""Prints requests that botocore has signed, as JSON, for sigv4.c to sign again."""

import json

from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

PATHS = ["/", "//", "/./", "/a/..", "/a/b/../..", "/./a", "//a//b//", "/a/", "/a%20b/", "/-._~0aZ",
         "/%E1%88%B4", "/a%3Ab%2Bc"]
QUERIES = ["a=1", "a=", "a", "b=2&a=1", "a=2&a=1&a=B", "B=1&a=2", "%E1%88%B4=1&a=%20%2F",
           "-._~=-._~"]
HEADERS = [
    [("My-Header", "b"), ("My-Header", "a"), ("my-header", "c")],
    [("My-Header", "  a   b  "), ("Other", '"a   b   c"')],
    [("Z", "1"), ("a", "2"), ("X-Amz-Meta-B", "UPPER"), ("Empty", "")],
    [("Content-Type", "application/x-www-form-urlencoded; charset=utf-8")],
]
CASES = ([("GET", path, [], "") for path in PATHS]
         + [("GET", f"/?{query}", [], "") for query in QUERIES]
         + [("POST", "/", headers, "a=1") for headers in HEADERS])


def signed(auth, service, session_token, method, target, headers, body):
    request = AWSRequest(method, f"http://api.example.test{target}", data=body)
    for name, value in headers:
        request.headers.add_header(name, value)
    auth(Credentials("KEYID", "made-up-secret", session_token), service, "region").add_auth(request)
    return {"method": method, "target": target, "headers": request.headers.items(), "body": body}


print(json.dumps([signed(*signer, *case) for case in CASES
                  for signer in [(SigV4Auth, "service", None), (S3SigV4Auth, "s3", "token")]]))
