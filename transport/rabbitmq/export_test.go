package rabbitmq

// ChannelsOpened counts the channels that the transport has opened to declare and to publish.
func (t *Transport) ChannelsOpened() int64 {
	return t.topology.link.channels.Load() + t.publisher.link.channels.Load()
}
