// An OpenID provider on a free loopback port. Prints its issuer, and serves until its input ends.
//
// Usage: provider.cjs CLIENTS, where CLIENTS maps each client's id to its {secret, audience, claims}.
const { generateKeyPairSync } = require("node:crypto");
const { createServer } = require("node:http");
const { Provider } = require("oidc-provider");

const clients = JSON.parse(process.argv[2]);
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });

const configuration = {
  clients: Object.entries(clients).map(([id, { secret }]) => ({
    client_id: id,
    client_secret: secret,
    grant_types: ["client_credentials"],
    response_types: [],
    redirect_uris: [],
  })),
  jwks: { keys: [privateKey.export({ format: "jwk" })] },
  ttl: { ClientCredentials: 600 },
  extraTokenClaims: (_, token) => clients[token.clientId].claims,
  features: {
    clientCredentials: { enabled: true },
    devInteractions: { enabled: false },
    resourceIndicators: {
      defaultResource: () => "urn:gpuaas:api",
      getResourceServerInfo: (_, __, client) => ({
        scope: "",
        audience: clients[client.clientId].audience,
        accessTokenFormat: "jwt",
      }),
    },
  },
};

const server = createServer().listen(0, "127.0.0.1", () => {
  const issuer = `http://127.0.0.1:${server.address().port}`;
  server.on("request", new Provider(issuer, configuration).callback());
  console.log(issuer);
});
process.stdin.on("end", () => process.exit()).resume();
