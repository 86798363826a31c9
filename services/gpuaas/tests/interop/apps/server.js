// The app in the test's image: it describes each request, streams, and echoes over a WebSocket.
const { createHash } = require("node:crypto");
const { appendFileSync, readFileSync } = require("node:fs");

appendFileSync("/data/starts", "x");
let streaming;

const server = require("node:http").createServer((request, reply) => {
  if (request.url.endsWith("/stream")) {
    streaming = reply;
    return reply.write("first");
  }
  streaming?.end("last");
  streaming = undefined;
  const starts = readFileSync("/data/starts").length;
  const { url, headers } = request;
  reply.end(JSON.stringify({ url, headers, starts, args: process.argv.slice(2), env: process.env }));
});

server.on("upgrade", (request, socket) => {
  const key = request.headers["sec-websocket-key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
  const accept = createHash("sha1").update(key).digest("base64");
  socket.write("HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n");
  socket.write(`Sec-WebSocket-Accept: ${accept}\r\n\r\n`);
  socket.on("error", () => {});
  // One short frame at a time.
  socket.on("data", (frame) => {
    const payload = frame.subarray(6).map((byte, at) => byte ^ frame[2 + (at % 4)]);
    socket.write(Buffer.concat([Buffer.from([frame[0], payload.length]), payload]));
  });
});

server.listen(8080, () => console.error("listening"));
process.on("SIGTERM", () => process.exit(0));
