nameservers: [10.9.0.53, 10.9.0.54]
