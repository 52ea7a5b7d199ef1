//! A link to NATS that can be cut.

use std::sync::Arc;

use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::watch;

/// While it is cut, connections stay open and carry nothing, as when packets are dropped.
pub struct Proxy {
    pub url: String,
    is_cut: Arc<watch::Sender<bool>>,
    _runtime: Runtime,
}

impl Proxy {
    pub fn to(ports: &[u16]) -> Self {
        let (runtime, is_cut) = (crate::runtime(), Arc::new(watch::Sender::new(false)));
        let listen = |&server: &u16| {
            let (listener, is_cut) = (runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap(), Arc::clone(&is_cut));
            let port = listener.local_addr().unwrap().port();
            runtime.spawn(async move {
                while let Ok((client, _)) = listener.accept().await {
                    tokio::spawn(carry(client, server, is_cut.subscribe()));
                }
            });
            port
        };
        Self { url: crate::nats::url_of(&ports.iter().map(listen).collect::<Vec<_>>()), is_cut, _runtime: runtime }
    }

    pub fn cut(&self, is_cut: bool) {
        self.is_cut.send_replace(is_cut);
    }
}

async fn carry(mut client: TcpStream, port: u16, mut is_cut: watch::Receiver<bool>) {
    let Ok(mut server) = TcpStream::connect(("127.0.0.1", port)).await else { return };
    tokio::select! {
        biased;
        _ = is_cut.wait_for(|is_cut| *is_cut) => {}
        _ = copy_bidirectional(&mut client, &mut server) => return,
    }
    drop(is_cut.wait_for(|is_cut| !is_cut).await);
}
