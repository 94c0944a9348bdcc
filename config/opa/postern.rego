# An example of a policy for Postern. docs/access-control.md lists the keys of `input`.
#
#   opa run --server --addr 127.0.0.1:8181 config/opa/postern.rego
#
# and in postern.yaml:
#
#   opa: {url: "http://127.0.0.1:8181/v1/data/postern/decision"}
#
# OPA is asked only about requests that Postern's own rules allow, so this lists objections.
package postern

import rego.v1

default allow := false

allow if count(objections) == 0

decision := {"allow": allow, "reason": concat("; ", sort(objections))}

is_read if input.method in {"GET", "HEAD", "OPTIONS"}

objections contains "contractors may only read" if {
	input.role == "contractor"
	not is_read
}

objections contains "only a session with a principal may delete" if {
	input.method == "DELETE"
	input.principal == null
}

# To refuse, look at `segments`: it is the same for /admin, //Admin and /%61dmin;x.
objections contains "only the admin role may use admin endpoints" if {
	"admin" in input.segments
	input.role != "admin"
}
