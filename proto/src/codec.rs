//! Protobuf on the wire, with buffers that start small.
//!
//! tonic gives each direction of a call 8 KiB at once, and an agent's call lasts as long as its
//! lease. Most of our messages fit in less, and the buffers grow for the others.

use std::marker::PhantomData;

use prost::Message;
use tonic::codec::{BufferSettings, Codec};
use tonic_prost::{ProstDecoder, ProstEncoder};

const FIRST_BUFFER: usize = 1024;
/// How much of a stream is gathered before it is sent, as in tonic.
const BATCH: usize = 32 * 1024;

pub struct Thrifty<Sent, Received>(PhantomData<(Sent, Received)>);

impl<Sent, Received> Default for Thrifty<Sent, Received> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<Sent, Received> Codec for Thrifty<Sent, Received>
where
    Sent: Message + 'static,
    Received: Message + Default + 'static,
{
    type Encode = Sent;
    type Decode = Received;
    type Encoder = ProstEncoder<Sent>;
    type Decoder = ProstDecoder<Received>;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::new(BufferSettings::new(FIRST_BUFFER, BATCH))
    }

    fn decoder(&mut self) -> Self::Decoder {
        ProstDecoder::new(BufferSettings::new(FIRST_BUFFER, BATCH))
    }
}
