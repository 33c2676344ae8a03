//! The two functions that NIXL looks for in a plug-in. `host/c/install --nixl` installs this as `libplugin_TIDEWIRE.so`.

#[unsafe(no_mangle)]
extern "C" fn nixl_plugin_init() -> Option<&'static tidewire_nixl::Plugin> {
    let log = tracing_subscriber::fmt().with_max_level(tracing::Level::WARN).with_ansi(false);
    // NIXL may load a plug-in several times, and the first has then set the log.
    _ = log.with_writer(std::io::stderr).try_init();
    tidewire_nixl::plugin()
}

#[unsafe(no_mangle)]
extern "C" fn nixl_plugin_fini() {}
