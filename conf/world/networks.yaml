name: networks
