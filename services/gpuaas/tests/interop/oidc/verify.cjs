// Verifies an access token as a resource server would, and prints its claims.
//
// Usage: verify.cjs JWKS_URL TOKEN
const { createRemoteJWKSet, jwtVerify } = require("jose");

const [url, token] = process.argv.slice(2);
const demands = { algorithms: ["RS256"], audience: "gpuaas", requiredClaims: ["iss", "sub", "exp"] };

jwtVerify(token, createRemoteJWKSet(new URL(url)), demands).then(({ payload }) =>
  console.log(JSON.stringify(payload)),
);
